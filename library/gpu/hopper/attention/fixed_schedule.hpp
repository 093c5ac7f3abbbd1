// For fewer tiles of rows than multiprocessors: each tile has a few blocks of its own, which split
// its keys equally. That is less even than Stream-K, but a block need not search for its share, and
// has only one partition.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/divisor.hpp"
#include "planning/stream_k.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::hopper::attention {

struct FixedSchedule {
  /// More partitions shorten the loop and lengthen the merge, so the best count is a square root.
  QK_HOST_DEVICE int partitions_of(int key_tiles, int most) const {
    const float best = sqrtf(static_cast<float>(key_tiles) * tile_over_merge_time);
    return clamped(static_cast<int>(rintf(best)), 1, clamped(key_tiles, 1, most));
  }

  /// It has no steps yet. A spare block's sequence lies past the batch.
  QK_HOST_DEVICE PassPart part_of(int block) const {
    const auto [tile, rank] = tile_blocks.divide(block);
    const auto [sequence, pass] = sequence_tiles.divide(tile);
    PassPart part{};
    part.sequence = sequence;
    part.pass = pass;
    part.rank = rank;
    return part;
  }

  /// Puts it in Stream-K's terms, as one of a pass's equal steps after the `overhead`. False if the
  /// keys are too few to need it.
  QK_HOST_DEVICE bool cut(PassPart& part, int key_tiles, int overhead) const {
    part.shares = partitions_of(key_tiles, tile_blocks.value());
    part.steps = overhead + part.shares;
    part.before = part.rank == 0 ? 0 : overhead + part.rank;
    part.after = part.shares - 1 - part.rank;
    return part.after >= 0;
  }

  DivisorOf<int> tile_blocks;
  DivisorOf<int> sequence_tiles;
  float tile_over_merge_time = 0;  ///< Of a tile of keys, and of one more partition for every tile
  int blocks = 0;
};

}  // namespace quantkernels::gpu::hopper::attention
