// Which part of a GEMM each block takes, in a kernel that has one block for each tile.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "gpu/arch/thread.hpp"
#include "gpu/common/chiplet_order.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::inline common {

struct WorkTile {
  int group;
  int split;
  int first_row;
  int rows;  ///< Not positive for a block with nothing to do.
  int first_column;
  int columns;
  int k_begin;
  int k_end;
};

/// The groups' tiles of rows are numbered in one sequence of slots. With `group_offsets`, group g's
/// begin at slot `offsets[g] / tile_rows + g`: that leaves each enough, and needs no running total.
template <int tile_rows, int tile_columns, bool has_chiplets>
class TileSchedule {
 public:
  /// Each split but the last takes `k_per_split` of K.
  TileSchedule(const GemmProblem& problem, int splits, int k_per_split)
      : row_tiles_(ceil_div(problem.m, tile_rows)),
        column_tiles_(ceil_div(problem.n, tile_columns)),
        splits_(splits),
        k_per_split_(k_per_split),
        slots_(problem.has_group_offsets ? std::int64_t{problem.groups} + problem.m / tile_rows
                                         : std::int64_t{problem.groups} * row_tiles_) {}

  QK_HOST_DEVICE std::int64_t blocks() const { return slots_ * column_tiles_ * splits_; }

  template <bool takes_k_offsets = false>
  QK_DEVICE WorkTile tile(const GemmProblem& problem, std::int64_t launched) const {
    const std::int64_t block = has_chiplets ? in_chiplet_order(launched, blocks()) : launched;
    // Blocks that run together cover a few rows of tiles, and find most of a and b in L2.
    constexpr int band = 8;
    const std::int64_t band_blocks = std::int64_t{band} * column_tiles_ * splits_;
    const std::int64_t first_slot = block / band_blocks * band;
    const std::int64_t in_band = block % band_blocks;
    const int height = slots_ - first_slot < band ? static_cast<int>(slots_ - first_slot) : band;
    const auto across = static_cast<int>(in_band / height);
    const auto [group, row_tile] = locate(problem, first_slot + in_band % height);

    const IndexRange rows = problem.rows_of(group);
    const int skipped = row_tile >= 0 && row_tile < row_tiles_ ? row_tile * tile_rows : rows.size();
    const int split = across % splits_;
    const int first_column = across / splits_ * tile_columns;
    const IndexRange summed = takes_k_offsets ? problem.k_of(group) : IndexRange{0, problem.k};
    const int k = summed.begin + split * k_per_split_;
    return {.group = group,
            .split = split,
            .first_row = rows.begin + skipped,
            .rows = at_most(rows.size() - skipped, tile_rows),
            .first_column = first_column,
            .columns = at_most(problem.n - first_column, tile_columns),
            .k_begin = k,
            .k_end = k + at_most(summed.end - k, k_per_split_)};
  }

 private:
  struct Slot {
    int group;
    int row_tile;  ///< Within the group. It may lie outside the group's rows.
  };

  QK_DEVICE static int at_most(int value, int limit) { return value < limit ? value : limit; }

  QK_DEVICE Slot locate(const GemmProblem& problem, std::int64_t slot) const {
    if (!problem.has_group_offsets) {
      return {static_cast<int>(slot / row_tiles_), static_cast<int>(slot % row_tiles_)};
    }
    const auto first_slot = [&](int group) {
      return problem.rows_of(group).begin / tile_rows + group;
    };
    int group = 0;
    for (int end = problem.groups; end - group > 1;) {
      const int middle = group + (end - group) / 2;
      if (first_slot(middle) <= slot) {
        group = middle;
      } else {
        end = middle;
      }
    }
    return {group, static_cast<int>(slot) - first_slot(group)};
  }

  int row_tiles_;
  int column_tiles_;
  int splits_;
  int k_per_split_;
  std::int64_t slots_;
};

}  // namespace quantkernels::gpu::inline common
