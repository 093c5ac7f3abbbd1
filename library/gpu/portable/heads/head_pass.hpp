// What the two kernels of quantize_heads share.
#pragma once

#include <cstdint>

#include "base/divisor.hpp"
#include "gpu/portable/heads/fragment.hpp"
#include "problem/quantize_heads.hpp"

namespace quantkernels::gpu::portable::heads {

/// The most columns that a row's lanes hold side by side. No rotation crosses a panel's edge.
inline constexpr int panel_columns = Hadamard::largest_order;
inline constexpr int panel_lanes = panel_columns / vector_size;

struct HeadsParameters {
  std::int64_t first_block;
  HeadPass pass;
  RowLanes lanes;
  Divisor heads;
  void* scratch;
  QuantizeHeadsProblem problem;
};

/// Adds up a panel's first `size` columns over the block's rows of lanes, in a fixed order.
template <int rows_at_once>
QK_DEVICE void sum_columns(const RowVector<>& own, RowLanes lanes, int size, float* sums) {
  __shared__ float by_row[rows_at_once][panel_columns];
  QK_UNROLL for (int at = 0; at < vector_size; ++at) {
    by_row[lanes.row()][lanes.column() + at] = own.at[at];
  }
  block_barrier();
  if (thread_index() >= size) return;
  float sum = 0;
  for (const auto& row : by_row) sum += row[thread_index()];
  sums[thread_index()] = sum;
}

}  // namespace quantkernels::gpu::portable::heads
