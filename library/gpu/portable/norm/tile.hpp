// The norm kernels' tile, and how a block's threads are laid over rows of a given width.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "quantkernels/norm.h"

namespace quantkernels::gpu::portable::norm {

/// A wave, or half of a wave of 64, so that a tile means the same on every target.
inline constexpr int sub_group_lanes = 32;

/// The same for every block of a launch.
struct RowLayout {
  int width;
  int lanes;       ///< Of a sub-group, those that share a row: a power of two.
  int sub_groups;  ///< Those that share a row.
  int chunks;      ///< Of each sub-group.
  int rows;        ///< Those that a block works on at once.
  int threads;
  int blocks;
  DivisorOf<int> row_threads;
  std::int64_t row_count;
  std::int64_t row_step;  ///< From a block's rows to its next ones
};

struct LayoutWishes {
  int compute_units;
  int threads;
  int min_lanes = 1;
  int max_blocks = std::numeric_limits<int>::max();
};

/// `Config` gives the attributes, under the names that Intel's XeTLA uses:
///
///   wg_tile_n   the widest row
///   wg_tile_m   the rows of that width that a block works on at once
///   sg_tile_n   the most columns that fall to one sub-group
///   sg_tile_m   the rows that a sub-group works on at once
///   wg_num_m    the most blocks in a launch
///   wg_num_n    the blocks that share a row
///   chunk_size  the columns that a sub-group holds in registers
///
/// A lane moves `adjacent` elements with one instruction. `with_rotation` is for a forward norm
/// that has a Hadamard rotation.
template <class Config, int adjacent, bool with_rotation = false>
struct NormTile {
  static_assert(Config::sg_tile_m == 1, "sg_tile_m must be 1: a sub-group works on one row");
  static_assert(Config::wg_num_n == 1, "wg_num_n must be 1: blocks do not share a row");
  static_assert(Config::wg_tile_n % Config::sg_tile_n == 0, "sg_tile_n must divide wg_tile_n");
  static_assert(Config::sg_tile_n % Config::chunk_size == 0, "chunk_size must divide sg_tile_n");
  static_assert(Config::chunk_size == 256 || Config::chunk_size == 512 ||
                    Config::chunk_size == 1024,
                "chunk_size must be 256, 512 or 1024: a lane holds 8, 16 or 32 values");

  using Target = typename Config::Target;
  using Input = typename Config::Input;
  static constexpr int max_width = Config::wg_tile_n;
  static constexpr int min_rows = Config::wg_tile_m;
  static constexpr int chunk_size = Config::chunk_size;
  static constexpr int vector_size = adjacent;
  static constexpr int values = Config::chunk_size / sub_group_lanes;
  static constexpr int vectors = values / vector_size;
  static constexpr int max_sub_groups = Config::wg_tile_n / Config::sg_tile_n;
  static constexpr int max_threads = Config::wg_tile_m * max_sub_groups * sub_group_lanes;
  static constexpr bool holds_rows = Config::chunk_size == Config::sg_tile_n;
  /// A row that needs only some of a sub-group's lanes leaves the rest to other rows.
  static constexpr bool splits_sub_groups = holds_rows && max_sub_groups == 1;
  static constexpr bool rotates = with_rotation;
  /// A lane's vectors lie in one block of 128 columns, where a rotation needs the fewest shuffles.
  /// Otherwise they lie a sub-group's width apart.
  static constexpr bool keeps_to_block = rotates && vector_size > 1;
  /// The lanes that share such a block.
  static constexpr int block_lanes =
      std::min(QK_NORM_SCALE_BLOCK / (keeps_to_block ? values : vector_size), sub_group_lanes);

  static_assert(max_threads % 64 == 0 && max_threads <= 1024,
                "a block's wg_tile_m * wg_tile_n / sg_tile_n sub-groups must be an even number up "
                "to 32");
  static_assert(Config::wg_num_m < (1 << 22), "wg_num_m must be below 2^22");

  /// Whether the rows in hand leave the backward kernel registers for their column sums.
  static constexpr bool has_spare_registers = max_threads * values * int{sizeof(Input)} <= 16384;
  /// Finding a row along several axes takes divisions, which the tiles for wide rows do without.
  static constexpr bool takes_inner_axes = vector_size == 1 || splits_sub_groups;

  QK_HOST_DEVICE static int lanes_of(const RowLayout& layout) {
    return splits_sub_groups ? layout.lanes : sub_group_lanes;
  }

  /// Narrower rows need fewer threads, so a block takes more of them: as many as fit in
  /// `wishes.threads`, while that leaves a block for each compute unit.
  static RowLayout layout(std::int64_t row_count, int width, const LayoutWishes& wishes) {
    const int columns = std::max(width, 1);
    const auto needed = static_cast<int>(std::bit_ceil<unsigned>(ceil_div(columns, values)));
    const int lanes =
        splits_sub_groups ? std::clamp(needed, wishes.min_lanes, sub_group_lanes) : sub_group_lanes;
    const int chunks = ceil_div(columns, max_sub_groups * chunk_size);
    const int sub_groups = ceil_div(columns, chunks * chunk_size);
    const int row_threads = lanes * sub_groups;
    const int fitting =
        std::max(holds_rows ? std::min(wishes.threads, max_threads) / row_threads : 1, min_rows);
    const auto rows = static_cast<int>(
        std::clamp<std::int64_t>(ceil_div(row_count, wishes.compute_units), 1, fitting));
    const auto blocks = static_cast<int>(
        std::min<std::int64_t>({ceil_div(row_count, rows), Config::wg_num_m, wishes.max_blocks}));
    return {.width = width,
            .lanes = lanes,
            .sub_groups = sub_groups,
            .chunks = chunks,
            .rows = rows,
            .threads = round_up(rows * row_threads, Target::wave_size),
            .blocks = blocks,
            .row_threads = DivisorOf<int>(row_threads),
            .row_count = row_count,
            .row_step = std::int64_t{blocks} * rows};
  }
};

}  // namespace quantkernels::gpu::portable::norm
