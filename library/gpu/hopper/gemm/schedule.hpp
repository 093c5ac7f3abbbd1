// Which tiles of a GEMM each persistent block computes, and in what order.
#pragma once

#include "base/integers.hpp"
#include "gpu/arch/thread.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::hopper::gemm {

QK_DEVICE int exponent_of(int power_of_two) { return __popc(power_of_two - 1); }

/// One tile of out, over one split of K. A step is 128 bytes of K.
struct GemmWork {
  int group;
  int split;
  int first_row;
  int row_end;  ///< The group's, which may lie before or beyond the tile.
  int first_column;
  int first_step;
  int steps;

  QK_DEVICE int length() const { return steps; }
};

/// A cluster's blocks take a rectangle of tiles, and each loads a part of the operands they share.
struct Cluster {
  int rows;     ///< The blocks that share b: 1 or 2.
  int columns;  ///< Those that share a: 1, 2 or 4, with at most 4 in all.

  QK_HOST_DEVICE int blocks() const { return rows * columns; }
  QK_HOST_DEVICE Cluster turned() const { return {columns, rows}; }
  QK_DEVICE int own_row() const { return block_index() & (rows - 1); }
  QK_DEVICE int own_column() const { return block_index() >> exponent_of(rows) & (columns - 1); }
};

/// Clusters take units of work in rotation, group after group.
struct GemmSchedule {
  Cluster cluster;
  /// Whether a cluster of 1 × 2 turns to share b, in all but a group's odd last row of tiles.
  /// Weights come from DRAM, and each further reader loads the link between L2's two halves.
  bool turns;
  int clusters;
  int splits;
  int steps;  ///< In all of K.

  /// `visit(work, is_turned)`
  template <class Shape, class Visit>
  QK_DEVICE void for_each(const GemmProblem& problem, Visit visit) const {
    const unsigned width = units_in<Shape::columns>(problem.n, cluster.columns);
    // Counted from the group's first.
    unsigned unit = block_index() >> exponent_of(cluster.blocks());
#pragma unroll 1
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
      const bool is_turned = turns && (row | 1U) < height;
      // Two units that would lie one above the other then lie side by side.
      if (is_turned) {
        column = 2 * column + row % 2;
        row /= 2;
      }
      const Cluster lying = is_turned ? cluster.turned() : cluster;
      const int tile_row = static_cast<int>(row) * lying.rows + lying.own_row();
      const int tile_column = static_cast<int>(column) * lying.columns + lying.own_column();
      const int first_step = first_step_of(split);
      visit(GemmWork{.group = group,
                     .split = static_cast<int>(split),
                     .first_row = rows.begin + tile_row * Shape::rows,
                     .row_end = rows.end,
                     .first_column = tile_column * Shape::columns,
                     .first_step = first_step,
                     .steps = first_step_of(split + 1) - first_step},
            is_turned);
      unit += clusters;
    }
  }

 private:
  template <unsigned tile_size>
  QK_DEVICE static unsigned units_in(unsigned size, int blocks) {
    return (ceil_div(size, tile_size) + blocks - 1) >> exponent_of(blocks);
  }

  QK_DEVICE int first_step_of(unsigned split) const {
    return static_cast<int>(splits > 1 ? split * steps / splits : split * steps);
  }

  /// Walks a band of rows column by column, so that the tiles in flight form a square in L2.
  QK_DEVICE static uint2 place_in_bands(unsigned index, unsigned height, unsigned width) {
    constexpr unsigned band = 8;
    const unsigned first_row = index / (band * width) * band;
    const unsigned band_height = min(band, height - first_row);
    const unsigned in_band = index - first_row * width;
    return {first_row + in_band % band_height, in_band / band_height};
  }
};

}  // namespace quantkernels::gpu::hopper::gemm
