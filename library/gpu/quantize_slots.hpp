// One word of shared memory for each block of a tile: first its maximum, and then its multiplier.
#pragma once

#include <cstdint>

#include "gpu/arch/memory.hpp"
#include "problem/quantize_passes.hpp"

namespace quantkernels::gpu {

/// The whole thread block calls `clear` and `settle`, with a barrier after each and after raising.
template <int capacity>
struct BlockSlots {
  std::uint32_t words[capacity];

  QK_DEVICE void clear(const Tiling& tiling, int threads) {
#pragma unroll 1
    for (int slot = thread_index(); slot < tiling.blocks_per_tile(); slot += threads)
      words[slot] = 0;
  }

  QK_DEVICE void raise(int slot, MagnitudeBits amax) { raise_shared(words[slot], amax); }

  /// Slot 0 falls to the thread whose `rank` is 0.
  QK_DEVICE void settle(const TiledOutput& output, const Tile& tile, int rank, int threads) {
    const auto per_row = static_cast<unsigned>(output.tiling.columns.blocks_per_tile);
#pragma unroll 1
    for (int slot = rank; slot < output.tiling.blocks_per_tile(); slot += threads) {
      words[slot] =
          bits_of(output.settle<GlobalAtomics>(tile, slot / per_row, slot % per_row, words[slot]));
    }
  }

  QK_DEVICE float multiplier(int slot) const { return float_of(words[slot]); }
};

}  // namespace quantkernels::gpu
