// Where the elements of real values, their codes and their scales lie, in a normal form.
#pragma once

#include <array>
#include <cstdint>

#include "quantkernels/core.h"
#include "quantkernels/formats.hpp"

namespace quantkernels::inline problem {

/// One count of elements per tensor: the strides of an axis, or the offsets of a place.
struct Offsets {
  std::int64_t real = 0;
  std::int64_t up = 0;
  std::int64_t code = 0;
  std::int64_t scale = 0;

  QK_HOST_DEVICE void advance(const Offsets& strides, std::int64_t elements, std::int64_t blocks) {
    real += elements * strides.real;
    up += elements * strides.up;
    code += elements * strides.code;
    scale += blocks * strides.scale;
  }
};

struct BlockedAxis {
  std::int64_t size = 1;
  std::int64_t block = 1;   ///< At least 1. Only a varlen axis has a block above its size.
  std::int64_t blocks = 1;  ///< How many scales lie along the axis.
  Offsets strides;          ///< 0 where there is nothing to step to.
};

enum class Packing {
  none,
  blocks,     ///< Blocks restart at each sequence.
  sequences,  ///< Each sequence is one block.
};

/// The sequences that a varlen axis holds. Both arrays are on the device.
struct Sequences {
  Packing packing = Packing::none;
  std::int64_t count = 0;
  const std::int32_t* starts = nullptr;        ///< `count + 1` of them
  const std::int32_t* first_blocks = nullptr;  ///< Null for `starts[i] / block + i`
};

/// A batch of matrices. Axes are merged where they can be, and the real values' smallest stride is
/// that of the columns. So [B, S, H, D] in blocks of (1, 128, 1, 0) becomes [S, H × D] in 128 × D.
struct BlockLayout {
  static constexpr int max_batch_rank = QK_MAX_RANK - 2;

  BlockedAxis rows;
  BlockedAxis columns;
  Sequences sequences;  ///< Along the rows.
  int batch_rank = 0;
  std::array<BlockedAxis, max_batch_rank> batch;  ///< Innermost first.

  bool is_varlen() const { return sequences.packing != Packing::none; }
  /// Whether the codes are adjacent down a column, as those of a transposed copy are.
  bool has_flipped_codes() const { return rows.strides.code == 1 && columns.strides.code > 1; }
  std::int64_t elements() const { return product_of(&BlockedAxis::size); }
  std::int64_t scales() const { return product_of(&BlockedAxis::blocks); }

  template <class Test>
  bool all_batch_axes(const Test& test) const {
    for (int axis = 0; axis < batch_rank; ++axis) {
      if (!test(batch[axis])) return false;
    }
    return true;
  }

 private:
  std::int64_t product_of(std::int64_t BlockedAxis::* count) const {
    std::int64_t product = rows.*count * columns.*count;
    for (int axis = 0; axis < batch_rank; ++axis) product *= batch[axis].*count;
    return product;
  }
};

}  // namespace quantkernels::inline problem
