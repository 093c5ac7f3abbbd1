// The persistent tile scheduler: which tiles each block computes, and in what order.
#pragma once

#include <algorithm>

#include "base/integers.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// How each k-block's MMA is added to the accumulators.
enum class Accumulation {
  in_place,      ///< By the MMA itself.
  promoted,      ///< In fp32, as Hopper's FP8 accumulator keeps only 14 bits.
  block_scaled,  ///< The same, times a scale per row of a and one for b.
  fully_scaled,  ///< The same, with a scale per row of b.
};

inline constexpr int k_block_bytes = 128;

/// log2 of 1, 2 or 4.
QK_HOST_DEVICE inline int exponent_of(int blocks) { return blocks >> 1; }

/// One tile of out, over one split-K slice. A k-block is 128 bytes of K.
struct Work {
  int group;
  int split;
  int first_row;
  int row_end;  ///< The group's, which may lie before or beyond the tile.
  int first_column;
  int first_k_block;
  int k_blocks;

  QK_HOST_DEVICE int length() const { return k_blocks; }
};

/// A cluster's blocks take a rectangle of tiles, and each loads a part of the operands they share.
struct Cluster {
  int rows;     ///< The blocks that share b: 1 or 2.
  int columns;  ///< Those that share a: 1, 2 or 4, with at most 4 in all.

  QK_HOST_DEVICE int blocks() const { return rows * columns; }
  QK_HOST_DEVICE Cluster transposed() const { return {columns, rows}; }
  QK_HOST_DEVICE int row_of(int block) const { return block & (rows - 1); }
  QK_HOST_DEVICE int column_of(int block) const {
    return block >> exponent_of(rows) & (columns - 1);
  }
};

/// Clusters take units of work round-robin, group after group.
struct Schedule {
  Cluster cluster;
  /// Whether a cluster of 1 × 2 is transposed to share b, in all but a group's odd last row of
  /// tiles. Weights come from DRAM, and each further reader loads the link between L2's two halves.
  bool transposes;
  int clusters;
  int splits;
  int k_blocks;  ///< In all of K.

  /// Calls `visit(work, is_transposed)` for each of a block's works.
  template <class Shape, class Visit>
  QK_HOST_DEVICE void for_each(const GemmProblem& problem, int block, Visit visit) const {
    const unsigned width = units_in<Shape::columns>(problem.n, cluster.columns);
    // Counted from the group's first.
    unsigned unit = block >> exponent_of(cluster.blocks());
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
    for (int group = 0; group < problem.groups;) {
      const RowRange rows = problem.rows_of(group);
      const unsigned height = units_in<Shape::rows>(rows.size(), cluster.rows);
      const unsigned units = height * width * splits;
      if (unit >= units) {
        const unsigned passed = problem.groups_differ() ? 1 : unit / units;
        group += static_cast<int>(passed);
        unit -= passed * units;
        continue;
      }
      const unsigned split = splits > 1 ? unit / (height * width) : 0;
      auto [row, column] = place_in_bands(unit - split * height * width, height, width);
      const bool is_transposed = transposes && (row | 1U) < height;
      // Two units that would lie one above the other then lie side by side.
      if (is_transposed) {
        column = 2 * column + row % 2;
        row /= 2;
      }
      const Cluster used = is_transposed ? cluster.transposed() : cluster;
      const int tile_row = static_cast<int>(row) * used.rows + used.row_of(block);
      const int tile_column = static_cast<int>(column) * used.columns + used.column_of(block);
      const int first_k_block = first_k_block_of(split);
      visit(Work{.group = group,
                 .split = static_cast<int>(split),
                 .first_row = rows.begin + tile_row * Shape::rows,
                 .row_end = rows.end,
                 .first_column = tile_column * Shape::columns,
                 .first_k_block = first_k_block,
                 .k_blocks = first_k_block_of(split + 1) - first_k_block},
            is_transposed);
      unit += clusters;
    }
  }

 private:
  struct Place {
    unsigned row;
    unsigned column;
  };

  template <unsigned tile_size>
  QK_HOST_DEVICE static unsigned units_in(unsigned size, int blocks) {
    return (ceil_div(size, tile_size) + blocks - 1) >> exponent_of(blocks);
  }

  QK_HOST_DEVICE int first_k_block_of(unsigned split) const {
    return static_cast<int>(splits > 1 ? split * k_blocks / splits : split * k_blocks);
  }

  /// Rasterises a band of rows column by column, so that the tiles in flight form a square in L2.
  QK_HOST_DEVICE static Place place_in_bands(unsigned index, unsigned height, unsigned width) {
    constexpr unsigned band = 8;
    const unsigned first_row = index / (band * width) * band;
    const unsigned band_height = std::min(+band, height - first_row);
    const unsigned in_band = index - first_row * width;
    return {first_row + in_band % band_height, in_band / band_height};
  }
};

}  // namespace quantkernels::gpu::hopper::gemm
