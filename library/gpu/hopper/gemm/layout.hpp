// How the host divides a block's shared memory, since the tile is chosen for each call.
#pragma once

#include <algorithm>

#include "base/integers.hpp"
#include "gpu/hopper/gemm/schedule.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// A scale warp skips up to three stages at once, and must not lap their barriers.
inline constexpr int least_stages = 3;
inline constexpr int max_stages = 16;
inline constexpr int barrier_bytes = 448;
/// What a consumer needs of its staging memory to compute out's scales.
inline constexpr int scaling_scratch_bytes = 7168;

/// A 16-bit out is rounded once, so with `accumulate` it is staged in fp32.
QK_HOST_DEVICE inline DType staging_type(const GemmProblem& problem) {
  return problem.accumulate && problem.out_type != DType::int32 ? DType::fp32 : problem.out_type;
}

/// The operands' stages come first. The other parts are given by their offsets in bytes.
struct SharedLayout {
  int stages;
  int stage_bytes;
  int a;  ///< Within a stage, after b
  int a_panel_bytes;

  /// Each block has one work, so its results are staged in the operands' place.
  bool is_last_work;
  int staging;
  int staging_bytes;  ///< Of each consumer
  int staged_size;    ///< How much of the free axis that holds

  int inbox;  ///< Split-K's partial sums. At 0, they too take the operands' place.
  int barriers;
  int biases;
  int scales;        ///< For each stage, or without block scales for the epilogue: b's, then a's.
  int scales_bytes;  ///< Of each stage
  int bytes;

  static constexpr int b_scale_count(Tile tile) {
    return round_up(tile.columns / tile.scale_columns(), 4);
  }

  /// How much of the free axis a block stores.
  static int staged_part(Tile tile, const Tiling& tiling, const GemmProblem& problem) {
    return tile.is_upright() ? tiling.columns / (problem.is_gated() ? 2 : 1)
                             : tiling.rows_per_split();
  }

  /// As many stages as fit in `budget` bytes, which may be too few. A tile's results are staged in
  /// that many `passes`.
  static SharedLayout of(Tile tile, const Tiling& tiling, const GemmProblem& problem, int budget,
                         bool is_last_work, int passes) {
    SharedLayout layout{};
    layout.a = tiling.columns * tile.b_row_bytes();
    layout.a_panel_bytes = tiling.rows * panel_row_bytes;
    layout.stage_bytes = layout.a + tile.a_panels() * layout.a_panel_bytes;
    layout.is_last_work = is_last_work;

    const int element_bytes = size_of(staging_type(problem));
    const int size = staged_part(tile, tiling, problem);
    const int strips = problem.is_gated() ? 1 : tile.strips();
    layout.staged_size =
        round_up(ceil_div(size, passes), tile.is_upright() ? 128 / element_bytes : 16);
    layout.staging_bytes = std::max(layout.staged_size * strips * strip_size * element_bytes,
                                    problem.has_nonlinear_epilogue() ? scaling_scratch_bytes : 0);
    const int staging = tile.consumers() * layout.staging_bytes;

    // A small inbox has a place of its own, which spares the blocks a wait for each other.
    const int splits = tiling.cluster.splits;
    const int inbox = splits > 1 ? splits * tiling.rows_per_split() * tiling.columns * 4 : 0;
    const int own_inbox = inbox <= 24 * 1024 ? inbox : 0;

    // The epilogue reads 32 rows' scales at a time, from wherever a split's rows begin.
    const int scaled_rows =
        tile.is_upright() ? tile.rows : round_up(tiling.rows, 32) + (splits > 1 ? 32 : 0);
    layout.scales_bytes = 4 * (b_scale_count(tile) + scaled_rows);
    const int staged_scales = tile.has_block_scales() ? layout.scales_bytes : 0;
    const int biases =
        tile.has_block_scales() && problem.bias_type == DType::none ? 0 : 4 * tile.columns;
    const int fixed = (is_last_work ? 0 : staging) + own_inbox + barrier_bytes + biases +
                      layout.scales_bytes - staged_scales;
    // An MMA may read past a's rows, for results that nobody uses.
    const int overread =
        (tile.is_upright() ? tile.rows - tiling.rows
                           : std::max(tile.size_for(tiling.rows) - tiling.rows, 8)) *
        panel_row_bytes;
    layout.stages = std::min(
        (budget - std::max(fixed, overread)) / (layout.stage_bytes + staged_scales), max_stages);

    const int operands = layout.stages * layout.stage_bytes;
    layout.staging = is_last_work ? inbox - own_inbox : operands;
    const int end = std::max(operands, layout.staging + staging);
    layout.inbox = own_inbox > 0 ? end : 0;
    layout.barriers = end + own_inbox;
    layout.biases = layout.barriers + barrier_bytes;
    layout.scales = layout.biases + biases;
    layout.bytes = std::max(
        layout.scales + (tile.has_block_scales() ? layout.stages : 1) * layout.scales_bytes,
        operands + overread);
    return layout;
  }
};

}  // namespace quantkernels::gpu::hopper::gemm
