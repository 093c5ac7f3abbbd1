// Which tiles of a GEMM each persistent block computes, and in what order.
#pragma once

#include "gpu/arch/thread.hpp"
#include "numerics/integers.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::hopper {

/// One tile of out, over one split of K. A step is 128 bytes of K.
struct GemmWork {
  int group;
  int split;
  int first_row;
  int row_end;  ///< The group's, which may lie before or beyond the tile.
  int first_column;
  int first_step;
  int steps;
};

/// A cluster is one block, or a pair on adjacent tiles that each load half of what they share.
/// Clusters take units of work in rotation, group after group.
struct GemmSchedule {
  int row_blocks;     ///< 2 if a pair shares b.
  int column_blocks;  ///< 2 if a pair shares a.
  int clusters;
  int splits;
  int steps;  ///< In all of K.

  QK_HOST_DEVICE int cluster_blocks() const { return row_blocks * column_blocks; }
  QK_DEVICE int rank_in_cluster() const { return gpu::block_index() & (cluster_blocks() - 1); }

  template <class Shape, bool only_first = false, class Visit>
  QK_DEVICE void for_each(const GemmProblem& problem, Visit visit) const {
    const unsigned unit_rows = Shape::rows * row_blocks;
    const unsigned unit_columns = Shape::columns * column_blocks;
    const unsigned width = ceil_div(static_cast<unsigned>(problem.n), unit_columns);
    const bool groups_differ = problem.has_group_offsets || problem.has_row_counts;
    unsigned unit =
        gpu::block_index() >> (cluster_blocks() - 1);  // Counted from the group's first.
#pragma unroll 1
    for (int group = 0; group < problem.groups;) {
      const RowRange rows = problem.rows_of(group);
      const unsigned height = ceil_div(static_cast<unsigned>(rows.size()), unit_rows);
      const unsigned units = height * width * splits;
      if (unit >= units) {
        const unsigned passed = groups_differ ? 1 : unit / units;
        group += static_cast<int>(passed);
        unit -= passed * units;
        continue;
      }
      const unsigned split = unit / (height * width);
      const auto [row, column] = place_in_bands(unit % (height * width), height, width);
      const int first_step = static_cast<int>(split * steps / splits);
      visit(GemmWork{.group = group,
                     .split = static_cast<int>(split),
                     .first_row = rows.begin + static_cast<int>(row * unit_rows) +
                                  (rank_in_cluster() & (row_blocks - 1)) * Shape::rows,
                     .row_end = rows.end,
                     .first_column = static_cast<int>(column * unit_columns) +
                                     (rank_in_cluster() & (column_blocks - 1)) * Shape::columns,
                     .first_step = first_step,
                     .steps = static_cast<int>((split + 1) * steps / splits) - first_step});
      if (only_first) return;
      unit += clusters;
    }
  }

 private:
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
