// How a block of either portable attention kernel finds its tile, and checks its sequence.
#pragma once

#include <cstdint>

#include "gpu/common/sequence_check.hpp"
#include "gpu/common/split_kv.hpp"
#include "gpu/portable/attention/schedule.hpp"

namespace quantkernels::gpu::portable::attention {

struct BlockParameters {
  AttentionProblem problem;
  Schedule schedule;
  SplitKvWorkspace workspace;
  std::int64_t first_block;
  IndexErrorFlag index_error;
};

/// All of a block's work, of which `compute(tile)` does the attention.
template <int tile_rows, int tile_keys, int wave_size, class Compute>
QK_DEVICE void run_block(const BlockParameters& parameters, Compute compute) {
  const AttentionProblem& problem = parameters.problem;
  const Schedule& schedule = parameters.schedule;
  const std::int64_t block = parameters.first_block + block_index();
  const QueryTile tile = schedule.tile<tile_rows, tile_keys>(problem, block);
  if (schedule.splits() && thread_index() == 0) {
    parameters.workspace.partials(block) = Schedule::partials(problem, tile);
  }
  if (tile.rows > 0) compute(tile);
  // This comes last, because after it ptxas takes a warp to have diverged.
  if (unhoisted_thread_index() < wave_size) {
    report_bad_sequences<wave_size>(problem, parameters.index_error, block, schedule.blocks());
  }
}

/// Puts the tile in shared memory, and says whether its sequence is valid.
template <int threads, class Shared>
QK_DEVICE bool share_tile(Shared& shared, const BlockParameters& parameters,
                          const QueryTile& tile) {
  const AttentionProblem& problem = parameters.problem;
  if (thread_index() == 0) {
    shared.tile = tile;
    shared.has_bad_page = 0;
  }
  block_barrier();
  if (!problem.is_paged()) return tile.sequence.is_valid;
  // The partitions divide the sequence's pages, since one's NaN reaches the merged row.
  KeyRange checked = problem.live_keys(tile.sequence);
  if (tile.rank > 0) checked.begin = tile.keys.begin;
  if (tile.rank + 1 < tile.partitions) checked.end = tile.keys.end;
  if (problem.finds_bad_page(tile.sequence, checked, thread_index(), threads)) {
    raise_shared(shared.has_bad_page, 1);
    parameters.index_error.raise(IndexError::page);
  }
  block_barrier();
  return tile.sequence.is_valid && shared.has_bad_page == 0;
}

}  // namespace quantkernels::gpu::portable::attention
