// One word of shared memory for each block of a tile: first its maximum, and then its multiplier.
#pragma once

#include <cstdint>

#include "gpu/arch/memory.hpp"
#include "planning/quantize_passes.hpp"

namespace quantkernels::gpu::portable::quantize {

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

  /// Slot 0 falls to the thread whose `rank` is 0. `amax_of(slot, block_row, block_column)` gives
  /// each block's maximum.
  template <class Atomics, class AmaxOf>
  QK_DEVICE void settle(const TiledOutput& output, const Tile& tile, int rank, int threads,
                        const AmaxOf& amax_of) {
    const auto per_row = static_cast<unsigned>(output.tiling.columns.blocks_per_tile);
#pragma unroll 1
    for (int slot = rank; slot < output.tiling.blocks_per_tile(); slot += threads) {
      const int row = per_row == 1 ? slot : slot / per_row;
      const int column = slot - row * per_row;
      words[slot] = bits_of(output.settle<Atomics>(tile, row, column, amax_of(slot, row, column)));
    }
  }

  /// With the maxima that were raised.
  QK_DEVICE void settle(const TiledOutput& output, const Tile& tile, int rank, int threads) {
    settle<GlobalAtomics>(output, tile, rank, threads,
                          [&](int slot, int, int) { return words[slot]; });
  }

  QK_DEVICE float multiplier(int slot) const { return float_of(words[slot]); }
};

}  // namespace quantkernels::gpu::portable::quantize
