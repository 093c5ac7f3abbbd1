// How a block of either portable attention kernel finds its tile, and checks its sequence.
#pragma once

#include <cstdint>

#include "gpu/common/sequence_check.hpp"
#include "gpu/portable/attention/schedule.hpp"

namespace quantkernels::gpu::portable::attention {

template <int tile_rows, int wave_size, class Parameters>
QK_DEVICE QueryTile begin_block(const Parameters& parameters) {
  const AttentionProblem& problem = parameters.problem;
  const Schedule& schedule = parameters.schedule;
  const std::int64_t block = parameters.first_block + block_index();
  if (thread_index() < wave_size) {
    report_bad_sequences<wave_size>(problem, parameters.index_error, block,
                                    schedule.blocks(problem));
  }
  return schedule.tile<tile_rows>(problem, block);
}

/// Puts the tile in shared memory, and says whether its sequence is valid.
template <int threads, class Shared>
QK_DEVICE bool share_tile(Shared& shared, const AttentionProblem& problem, IndexErrorFlag flag,
                          const QueryTile& tile) {
  if (thread_index() == 0) {
    shared.tile = tile;
    shared.has_bad_page = 0;
  }
  block_barrier();
  if (!problem.is_paged()) return tile.sequence.is_valid;
  if (problem.finds_bad_page(tile.sequence, thread_index(), threads)) {
    raise_shared(shared.has_bad_page, 1);
    flag.raise(IndexError::page);
  }
  block_barrier();
  return tile.sequence.is_valid && shared.has_bad_page == 0;
}

}  // namespace quantkernels::gpu::portable::attention
