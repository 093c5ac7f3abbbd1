// Square tiles of fp32, which a block multiplies without matrix units.
#pragma once

#include "gpu/arch/thread.hpp"
#include "gpu/portable/shared_tile.hpp"

namespace quantkernels::gpu::portable::attention::simt {

inline constexpr int side = 64;
inline constexpr int threads = 256;

/// In shared memory. As an operand, its rows are K.
struct SharedSquare : SharedTile<float, side, side> {
  /// `value_at(i, j)` goes to row i, or to column i. Neighbouring threads have neighbouring j.
  template <bool transposes, class ValueAt>
  QK_DEVICE void fill(ValueAt value_at) {
    const int j = thread_index() % side;
#pragma unroll 4
    for (int i = thread_index() / side; i < side; i += threads / side) {
      (transposes ? at[j][i] : at[i][j]) = value_at(i, j);
    }
  }
};

/// A thread's part of a square in registers.
struct ThreadTile {
  static constexpr int lane_rows = 4;
  static constexpr int lane_columns = 4;
  static constexpr int fragment_columns = lane_columns;
  static constexpr int row_lanes = side / lane_columns;

  QK_DEVICE static int first_row() { return thread_index() / row_lanes * lane_rows; }
  QK_DEVICE static int first_column() { return thread_index() % row_lanes * lane_columns; }
  static constexpr int column_offset(int j) { return j; }

  /// Over the lanes that share a row.
  template <class Combine>
  QK_DEVICE static float reduce(float value, Combine combine) {
    QK_UNROLL for (int mask = 1; mask < row_lanes; mask *= 2) {
      value = combine(value, shuffle_xor(value, mask));
    }
    return value;
  }
  QK_DEVICE static float sum_across_row(float value) {
    return reduce(value, [](float a, float b) { return a + b; });
  }

  QK_DEVICE float& operator()(int i, int j) { return values[i][j]; }

  template <class Visit>
  QK_DEVICE static void rotate_fragments(Visit visit) {
    visit(0);
  }

  /// Adds leftᵀ × right, once the block has filled them. Afterwards it may fill them again.
  QK_DEVICE void add_product(const SharedSquare& left, const SharedSquare& right) {
    block_barrier();
#pragma unroll 4
    for (int k = 0; k < side; ++k) {
      QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
        QK_UNROLL for (int j = 0; j < lane_columns; ++j) {
          values[i][j] = __builtin_fmaf(left.at[k][first_row() + i],
                                        right.at[k][first_column() + j], values[i][j]);
        }
      }
    }
    block_barrier();
  }

  float values[lane_rows][lane_columns]{};
};

}  // namespace quantkernels::gpu::portable::attention::simt
