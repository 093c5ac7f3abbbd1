// Which tiles of a GEMM each persistent block computes, and in what order.
#pragma once

#include "gpu/arch/thread.hpp"
#include "numerics/integers.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::hopper {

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
/// Clusters take units of work in rotation, group after group.
struct GemmSchedule {
  int row_blocks;     ///< Those that share b: 1 or 2.
  int column_blocks;  ///< Those that share a: 1, 2 or 4, with at most 4 in the cluster.
  int clusters;
  int splits;
  int steps;  ///< In all of K.

  QK_HOST_DEVICE int cluster_blocks() const { return row_blocks * column_blocks; }
  QK_DEVICE int row_in_cluster() const { return gpu::block_index() & (row_blocks - 1); }
  QK_DEVICE int column_in_cluster() const {
    return gpu::block_index() >> exponent_of(row_blocks) & (column_blocks - 1);
  }

  template <class Shape, class Visit>
  QK_DEVICE void for_each(const GemmProblem& problem, Visit visit) const {
    const unsigned unit_rows = Shape::rows * row_blocks;
    const unsigned unit_columns = Shape::columns * column_blocks;
    const unsigned width = units_in<Shape::columns>(problem.n, column_blocks);
    const bool groups_differ = problem.has_group_offsets || problem.has_row_counts;
    // Counted from the group's first.
    unsigned unit = gpu::block_index() >> exponent_of(cluster_blocks());
#pragma unroll 1
    for (int group = 0; group < problem.groups;) {
      const RowRange rows = problem.rows_of(group);
      const unsigned height = units_in<Shape::rows>(rows.size(), row_blocks);
      const unsigned units = height * width * splits;
      if (unit >= units) {
        const unsigned passed = groups_differ ? 1 : unit / units;
        group += static_cast<int>(passed);
        unit -= passed * units;
        continue;
      }
      const unsigned split = splits > 1 ? unit / (height * width) : 0;
      const auto [row, column] = place_in_bands(unit - split * height * width, height, width);
      const int first_step = first_step_of(split);
      visit(GemmWork{.group = group,
                     .split = static_cast<int>(split),
                     .first_row = rows.begin + static_cast<int>(row * unit_rows) +
                                  row_in_cluster() * Shape::rows,
                     .row_end = rows.end,
                     .first_column = static_cast<int>(column * unit_columns) +
                                     column_in_cluster() * Shape::columns,
                     .first_step = first_step,
                     .steps = first_step_of(split + 1) - first_step});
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

}  // namespace quantkernels::hopper
