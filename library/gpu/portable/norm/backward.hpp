// Layer norm and RMS norm, backward: what an instance accepts, what it costs, and its launches.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "gpu/portable/norm/backward_kernel.hpp"
#include "gpu/portable/norm/host.hpp"

namespace quantkernels::gpu::portable::norm {

template <class Tile>
struct NormGradients {
  using Problem = NormBackwardProblem;
  using Target = typename Tile::Target;

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    return check_tensors<Tile>(
        problem.width,
        {{"input", problem.input},
         {"grad_output", problem.grad_output},
         {"grad_sum", problem.grad_sum},
         {"grad_input", problem.grad_input},
         {"grad_residual", problem.grad_residual}},
        {{"weight", problem.weight}, {"smoothing", problem.smoothing}},
        {{"mean", problem.mean}, {"rstd", problem.rstd}, {"dropout.mask", problem.dropout.mask}});
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const int tensors = 2 + int{problem.grad_sum.is_present} + int{problem.grad_input.is_present} +
                        int{problem.grad_residual.is_present};
    return rows_cost<Tile>(layout_of(problem, device), device, tensors * size_of(problem.type),
                           Tile::has_spare_registers ? 1 : 1.3);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    const RowLayout layout = layout_of(problem, device);
    return layout.blocks * lines_of(problem, layout, nullptr).block_stride * real_bytes;
  }

  /// A narrower problem has more rows to a block, but they fill no more than its registers.
  static std::size_t max_workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    const std::int64_t width = std::min(problem.width, Tile::max_width);
    const std::int64_t slots = std::min(2 * problem.rows, std::int64_t{1} << 32);
    const std::int64_t per_block =
        std::max<std::int64_t>(width * Tile::min_rows, Tile::max_threads * Tile::values);
    return std::min(slots * width, max_blocks_on(device) * per_block) * problem.column_sums() *
           real_bytes;
  }

  static void run(const Problem& problem, const Launch& call) {
    const RowLayout layout = layout_of(problem, call.device);
    const SumLines lines = lines_of(problem, layout, call.workspace);
    // Rows that leave some of a block's registers empty keep too few bytes in flight by themselves.
    const bool prefetches = !problem.grad_sum.is_present &&
                            layout.rows * layout.width < Tile::max_threads * Tile::values;
    if (problem.rows > 0) {
      launch<Target, norm_backward<Tile>>(
          {.blocks = layout.blocks,
           .threads = layout.threads,
           .shared_bytes = lines.are_shared ? layout.rows * lines.size * real_bytes : 0,
           .uses_pdl = true,
           .max_shared_bytes = shared_limit},
          call, BackwardParameters{layout, lines, prefetches, problem});
    }
    if (lines.size == 0) return;
    BlockSumParameters parameters{lines, layout.blocks, problem.width, {}};
    std::ranges::copy_if(gradients_of(problem), parameters.gradients, &ColumnVector::is_present);
    launch<Target, sum_blocks<Tile>>({.blocks = ceil_div(lines.size, parameters.columns),
                                      .threads = parameters.threads,
                                      .uses_pdl = true},
                                     call, parameters);
  }

 private:
  static constexpr int real_bytes = sizeof(NormReal<typename Tile::Input>);
  static constexpr int shared_limit =
      spare_shared_bytes<Target> - NormBackward<Tile>::kept_weight_bytes;

  /// The blocks that run at once, if their registers fill a compute unit.
  static int max_blocks_on(const DeviceProperties& device) {
    return device.compute_units * std::max(512 / Tile::max_threads, 1);
  }

  static RowLayout layout_of(const Problem& problem, const DeviceProperties& device) {
    return Tile::layout(problem.rows, problem.width,
                        {.compute_units = device.compute_units,
                         .threads = Tile::max_threads,
                         .max_blocks = max_blocks_on(device)});
  }

  static std::array<ColumnVector, column_sum_kinds> gradients_of(const Problem& problem) {
    return {problem.grad_weight, problem.grad_bias, problem.grad_input_bias};
  }

  static SumLines lines_of(const Problem& problem, const RowLayout& layout, void* workspace) {
    SumLines lines{};
    lines.workspace = workspace;
    for (int kind = 0; const ColumnVector& gradient : gradients_of(problem)) {
      lines.starts[kind++] = gradient.is_present ? lines.size : -1;
      if (gradient.is_present) lines.size += problem.width;
    }
    const std::int64_t all_slots = std::int64_t{layout.rows} * lines.size;
    // A line that is written once and is its block's total may as well go straight out.
    const bool is_final = Tile::holds_rows && Tile::has_spare_registers && layout.rows == 1 &&
                          !problem.grad_input_bias.is_present;
    lines.are_shared = !is_final && all_slots * real_bytes <= shared_limit;
    lines.block_stride = lines.are_shared ? lines.size : all_slots;
    return lines;
  }
};

template <class Config>
using NormBackwardVectors = NormGradients<VectorTile<Config>>;
template <class Config>
using NormBackwardGeneral = NormGradients<GeneralTile<Config>>;

}  // namespace quantkernels::gpu::portable::norm
