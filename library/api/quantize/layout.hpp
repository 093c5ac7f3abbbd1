// Brings the tensors of a quantise or dequantise call into a BlockLayout.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "api/core/tensors.hpp"
#include "problem/quantize_layout.hpp"

namespace quantkernels::api::quantize {

/// A call's axes in the order that the real values have them.
class CallAxes {
 public:
  /// For codes of the real values' shape, in one block.
  CallAxes(const Argument& real, const Argument& codes);
  /// For codes that have the last two axes swapped, in one block.
  static CallAxes transposed(const Argument& real, const Argument& codes);

  void add_up(const Argument& up);
  /// `is_transposed` says that the operand has the last two axes swapped.
  void add_scales(const OperandArgument& operand, bool is_transposed = false);
  void add_sequences(const OperandArgument& operand, const Argument& cu_seqlens);

  /// Sorted and merged, so that the kernels see few and long axes. `keeps_last` makes the last axis
  /// the columns, whatever its stride.
  BlockLayout simplified(bool keeps_last = false) const;
  /// With the last two axes as the rows and columns, which a transposed copy can share.
  BlockLayout as_matrices() const;

 private:
  int swapped(int axis) const { return axis < rank_ - 2 ? axis : 2 * rank_ - 3 - axis; }

  std::array<BlockedAxis, QK_MAX_RANK> axes_;
  int rank_;
  Sequences sequences_;
};

/// "--shape 8,4096 --block 1,128", for qk-profile to repeat a call with the same tiles.
std::string layout_options(const BlockLayout& layout, bool has_scales);

}  // namespace quantkernels::api::quantize
