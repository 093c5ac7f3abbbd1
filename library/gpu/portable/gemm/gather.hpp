// A block's copy of one k-block of a GEMM's operand to shared memory, from any layout and
// alignment.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "gpu/portable/gemm/copy.hpp"
#include "gpu/portable/gemm/operand.hpp"

namespace quantkernels::gpu::portable::gemm {

template <class Tile, int threads>
class Gather {
  using Panel = OperandPanel<typename Tile::Input>;
  using Bits = Panel::Bits;
  static constexpr int chunk = Tile::input_chunk;
  static constexpr int row_chunks = Tile::row_input_chunks;

 public:
  /// Writes zeros past the panel's edges. Other threads see the tile after the wait for its copy
  /// group and a barrier.
  QK_DEVICE static void fill(Tile& tile, const Panel& panel) {
    if (ChunkCopy<Tile, threads>::takes(panel)) return ChunkCopy<Tile, threads>(panel).fill(tile);
    if constexpr (Panel::bits > 8) {
      if (is_aligned(panel.corner, 16) && panel.row_stride == 1 && panel.k_stride % chunk == 0 &&
          panel.rows % chunk == 0) {
        return fill_transposed(tile, panel);
      }
    }
    fill_by_elements(tile, panel);
  }

  QK_DEVICE static void fill_by_elements(Tile& tile, const Panel& panel) {
    const int column = thread_index() % row_chunks * chunk;
#pragma unroll 1
    for (int row = thread_index() / row_chunks; row < Tile::rows; row += threads / row_chunks) {
      const int count = row < panel.rows ? panel.k - column : 0;
      Words<4> elements{};
      if (count > 0) {
        // Reading the last element again, past the end, lets all the loads start without a branch.
        const Bits* from = panel.corner + row * panel.row_stride + column * panel.k_stride;
        QK_UNROLL for (int j = 0; j < chunk; ++j) {
          const Bits bits = *from;
          insert(elements, j, j < count ? bits : Bits{});
          from += j + 1 < count ? panel.k_stride : 0;
        }
      }
      tile.store(row, column / chunk, detail::bit_cast<WholeChunk>(elements), panel.type);
    }
  }

 private:
  /// A thread reads a square of chunks that run down the rows, and transposes it in registers.
  QK_DEVICE static void fill_transposed(Tile& tile, const Panel& panel) {
#pragma unroll 1
    for (int square = thread_index(); square < Tile::rows / chunk * row_chunks; square += threads) {
      const int row = square / row_chunks * chunk;
      const int column = square % row_chunks * chunk;
      const Bits* from = panel.corner + row + column * panel.k_stride;
      Words<4> columns[chunk]{};
      QK_UNROLL for (int j = 0; j < chunk; ++j, from += panel.k_stride) {
        if (row < panel.rows && column + j < panel.k) {
          columns[j] = *reinterpret_cast<const Words<4>*>(from);
        }
      }
      QK_UNROLL for (int i = 0; i < chunk; ++i) {
        Words<4> elements{};
        QK_UNROLL for (int j = 0; j < chunk; ++j) insert(elements, j, extract(columns[j], i));
        tile.store(row + i, column / chunk, detail::bit_cast<WholeChunk>(elements), panel.type);
      }
    }
  }

  QK_DEVICE static Bits extract(const Words<4>& words, int index) {
    if constexpr (Panel::bits == 64) {
      return words.at[2 * index] | Bits{words.at[2 * index + 1]} << 32U;
    } else {
      return static_cast<Bits>(words.at[index * 4 / chunk] >> (index * 128 / chunk % 32));
    }
  }

  /// Into a place that holds zero.
  QK_DEVICE static void insert(Words<4>& words, int index, Bits bits) {
    words.at[index * 4 / chunk] |= static_cast<std::uint32_t>(bits) << (index * 128 / chunk % 32);
    if constexpr (Panel::bits == 64) words.at[2 * index + 1] = bits >> 32U;
  }
};

}  // namespace quantkernels::gpu::portable::gemm
