// Checks on the memory that a call is about to touch. A plan skips them, as it may have none.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <optional>

#include "api/core/tensors.hpp"
#include "quantkernels/merge_attention.h"

namespace quantkernels::api::inline core {

/// The tensors that a call reads and writes. Absent and empty ones are ignored.
class MemoryUse {
 public:
  void reads(std::initializer_list<Argument> arguments) { add(arguments, false); }
  void writes(std::initializer_list<Argument> arguments) { add(arguments, true); }
  void uses(const Argument& argument, bool is_written) { add({argument}, is_written); }

  /// Refuses null data, and an output that shares a byte with itself or with another tensor.
  void check() const;

 private:
  struct Use {
    Argument argument;
    bool is_written;
  };

  void add(std::initializer_list<Argument> arguments, bool is_written);

  // The most that any call has: merge_attention's parts, outputs and workspace.
  std::array<std::optional<Use>, 2 * QK_MAX_ATTENTION_PARTS + 3> uses_;
  std::size_t count_ = 0;
};

}  // namespace quantkernels::api::inline core
