// Finding attention's tiles in a varlen batch, whose lengths only the device knows.
#pragma once

#include "gpu/hopper/async/warp.hpp"
#include "gpu/hopper/attention/schedule.hpp"

namespace quantkernels::gpu::hopper::attention {

/// For a whole warp, which asks for rising numbers.
template <int tile_blocks>
class VarlenSearch {
 public:
  QK_DEVICE TilePlace place_of(int number, const AttentionProblem& problem, unsigned group) {
    // Each lane counts one sequence's tiles.
    while (batch_ < problem.batches) {
      const int batch = batch_ + lane_index();
      const int queries = batch < problem.batches ? problem.queries_of(batch) : 0;
      const unsigned head_tiles = ceil_div(query_blocks_of(queries, group), unsigned{tile_blocks});
      const unsigned end = sum_over_lanes_so_far(head_tiles * problem.kv_heads);
      const int passed = __popc(__ballot_sync(~0U, end <= number - first_number_));
      if (passed > 0) first_number_ += __shfl_sync(~0U, end, passed - 1);
      batch_ += passed;
      if (passed == warp_size) continue;

      const int tiles = __shfl_sync(~0U, head_tiles, passed);
      const int kv_head = static_cast<int>((number - first_number_) / tiles);
      const int index = static_cast<int>((number - first_number_) % tiles);
      return {batch_, kv_head, Schedule::rank_of(kv_head, index, tiles)};
    }
    return {batch_, 0, 0};
  }

 private:
  /// Stops at 2^30, which is past any tile.
  QK_DEVICE static unsigned sum_over_lanes_so_far(unsigned number) {
    QK_UNROLL for (int step = 1; step < warp_size; step *= 2) {
      const unsigned earlier = __shfl_up_sync(~0U, number, step);
      if (lane_index() >= step) number = min(number + earlier, 1U << 30U);
    }
    return number;
  }

  int batch_ = 0;
  unsigned first_number_ = 0;  ///< Of `batch_`'s tiles.
};

}  // namespace quantkernels::gpu::hopper::attention
