// The persistent tile scheduler: which tiles each block computes, and in what order.
#pragma once

#include <algorithm>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "gpu/hopper/gemm/tile.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// One tile of out, over one split-K slice.
struct Work {
  int group;
  int first_row;
  int rows;  ///< A block with none still loads its part of b for the others of its cluster.
  int first_column;
  int first_k_block;
  int k_blocks;

  QK_HOST_DEVICE int length() const { return k_blocks; }
};

/// A cluster takes a rectangle of tiles. It has a plane of blocks for each split of K, and within a
/// plane each block multicasts a part of the operands that they share.
struct Cluster {
  static constexpr int max_blocks = 8;

  int rows = 1;     ///< The blocks that share b: 1, 2 or 4.
  int columns = 1;  ///< Those that share a: 1, 2 or 4.
  int splits = 1;

  QK_HOST_DEVICE int plane() const { return rows * columns; }
  QK_HOST_DEVICE int blocks() const { return plane() * splits; }

  QK_HOST_DEVICE int row_of(int rank) const { return rank & (rows - 1); }
  QK_HOST_DEVICE int column_of(int rank) const { return divide(rank, rows) & (columns - 1); }
  QK_HOST_DEVICE int split_of(int rank) const { return divide(divide(rank, rows), columns); }

  /// By 1, 2 or 4.
  QK_HOST_DEVICE static int divide(int number, int blocks) { return number >> (blocks >> 1); }
};

/// How a call's out and K are divided.
struct Tiling {
  int rows;
  int columns;
  Cluster cluster;

  /// With split-K, the blocks that hold a tile's sums each finish this many of its rows.
  int rows_per_split() const { return round_up(ceil_div(rows, cluster.splits), 8); }
};

/// Clusters take their rectangles, or units, round-robin and group after group. With split-K each
/// takes one. The first is on every call's critical path, so the host does the divisions.
class Schedule {
 public:
  /// See `place_in_bands`.
  static constexpr int band_rows = 2048;

  Schedule() = default;
  Schedule(const GemmProblem& problem, const Tiling& tiling, int k_blocks, int resident_clusters)
      : tiling_(tiling),
        rows_per_split_(tiling.rows_per_split()),
        k_blocks_(k_blocks / tiling.cluster.splits),
        longer_splits_(k_blocks % tiling.cluster.splits),
        width_(ceil_div(problem.n, tiling.columns * tiling.cluster.columns)),
        height_(ceil_div(problem.m, tiling.rows * tiling.cluster.rows)),
        unit_rows_(tiling.rows * tiling.cluster.rows),
        band_(ceil_div(height_, std::max((problem.m + band_rows / 2) / band_rows, 1))),
        band_units_(band_.value() * width_),
        last_band_((height_ - 1) % band_.value() + 1),
        group_units_(height_ * width_),
        clusters_(static_cast<int>(
            std::min<double>(1.0 * problem.groups * group_units_.value(), resident_clusters))) {}

  QK_HOST_DEVICE const Tiling& tiling() const { return tiling_; }
  QK_HOST_DEVICE const Cluster& cluster() const { return tiling_.cluster; }
  QK_HOST_DEVICE int rows_per_split() const { return rows_per_split_; }
  QK_HOST_DEVICE int clusters() const { return clusters_; }
  int blocks() const { return clusters_ * cluster().blocks(); }

  /// Calls `visit(work)` for each work of a block, given its cluster and its rank there.
  template <bool takes_k_offsets = false, class Visit>
  QK_HOST_DEVICE void for_each(const GemmProblem& problem, int unit, int rank, Visit visit) const {
    const int split = cluster().split_of(rank);
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
    for (int group = 0;; unit += clusters_) {
      const Group found =
          problem.groups_differ() ? find_uneven(problem, group, unit) : find(problem, group, unit);
      if (group >= problem.groups) return;
      const auto [row, column] = place_in_bands(unit, found.height, problem.groups_differ());
      const int skipped = (row * cluster().rows + cluster().row_of(rank)) * found.tile_rows;
      const IndexRange k_blocks = takes_k_offsets && problem.has_k_offsets
                                      ? k_blocks_of_group(problem, group)
                                      : k_blocks_of_split(split);
      visit(Work{.group = group,
                 .first_row = found.rows.begin + skipped,
                 .rows = clamped(found.rows.size() - skipped, 0, found.tile_rows),
                 .first_column =
                     (column * cluster().columns + cluster().column_of(rank)) * tiling_.columns,
                 .first_k_block = k_blocks.begin,
                 .k_blocks = k_blocks.size()});
    }
  }

  /// The part of a work's `rows` that a block finishes.
  QK_HOST_DEVICE IndexRange rows_to_finish(int rows, int rank) const {
    const int first = cluster().split_of(rank) * rows_per_split_;
    return {std::min(first, rows), std::min(first + rows_per_split_, rows)};
  }

 private:
  struct Group {
    IndexRange rows;
    int height;  ///< In units
    int tile_rows;
  };

  struct Place {
    int row;
    int column;
  };

  QK_HOST_DEVICE IndexRange k_blocks_of_split(int split) const {
    const int first = split * k_blocks_ + std::min(split, longer_splits_);
    return {first, first + k_blocks_ + (split < longer_splits_ ? 1 : 0)};
  }

  /// A work needs a k-block, so an empty group gets the one past K, which reads as zeros.
  QK_HOST_DEVICE IndexRange k_blocks_of_group(const GemmProblem& problem, int group) const {
    const IndexRange summed = problem.k_of(group);
    if (summed.size() <= 0) return {k_blocks_, k_blocks_ + 1};
    return {summed.begin / gemm_scale_block, ceil_div(summed.end, gemm_scale_block)};
  }

  /// Moves on to the group that has `unit`, and counts that from the group's first.
  QK_HOST_DEVICE Group find(const GemmProblem& problem, int& group, int& unit) const {
    const auto [passed, rest] = group_units_.divide(unit);
    group += passed;
    unit = rest;
    return {{0, problem.m}, height_, tiling_.rows};
  }

  /// The host could not fit the tile to such a group, so its tiles share its rows evenly.
  QK_HOST_DEVICE Group find_uneven(const GemmProblem& problem, int& group, int& unit) const {
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
    for (; group < problem.groups; ++group) {
      const IndexRange rows = problem.rows_of(group);
      const int height = unit_rows_.divide(rows.size() + unit_rows_.value() - 1).quotient;
      if (unit < height * width_) {
        return {rows, height, round_up(ceil_div(rows.size(), height * cluster().rows), 8)};
      }
      unit -= height * width_;
    }
    return {};
  }

  /// Rasterises a band of rows column by column, so that the tiles in flight form a square in L2.
  /// Every other band runs backwards, and begins with the columns that are still there.
  QK_HOST_DEVICE Place place_in_bands(int unit, int height, bool is_uneven) const {
    const auto [bands, in_band] = band_units_.divide(unit);
    const int first_row = bands * band_.value();
    const int rows = std::min(band_.value(), height - first_row);
    const int column = is_uneven              ? in_band / rows
                       : rows < band_.value() ? last_band_.divide(in_band).quotient
                                              : band_.divide(in_band).quotient;
    return {first_row + in_band - column * rows, bands % 2 == 0 ? column : width_ - 1 - column};
  }

  Tiling tiling_{};
  int rows_per_split_ = 0;
  int k_blocks_ = 0;       ///< Of a split,
  int longer_splits_ = 0;  ///< and one more in these first ones.
  int width_ = 0;          ///< In units
  int height_ = 0;
  DivisorOf<int> unit_rows_;
  DivisorOf<int> band_;
  DivisorOf<int> band_units_;
  DivisorOf<int> last_band_;
  DivisorOf<int> group_units_;
  int clusters_ = 0;
};

}  // namespace quantkernels::gpu::hopper::gemm
