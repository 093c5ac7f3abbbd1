// Layer norm and RMS norm, forward: what an instance accepts, what it costs, and its launch.
#pragma once

#include <algorithm>

#include "gpu/portable/norm/host.hpp"
#include "gpu/portable/norm/kernel.hpp"

namespace quantkernels::gpu::portable::norm {

struct AmaxStart {
  float* amax;
  bool accumulates;
};

template <class Tile>
__global__ void start_amax(const AmaxStart start) {
  pdl_wait_and_release();
  *start.amax = start.accumulates ? raised_amax(*start.amax, 0) : 0;
}

template <class Tile>
struct Norm {
  using Problem = NormProblem;
  using Target = typename Tile::Target;
  using Real = NormReal<typename Tile::Input>;

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    if (problem.hadamard.rotates() != Tile::rotates) {
      return refuse("this instance {} Hadamard rotation", Tile::rotates ? "needs a" : "has no");
    }
    return check_tensors<Tile>(problem.width,
                               {{"input", problem.input},
                                {"residual", problem.residual},
                                {"sum", problem.sum},
                                {"output", problem.output, size_of(problem.output_type)}},
                               {{"input_bias", problem.input_bias},
                                {"weight", problem.weight},
                                {"bias", problem.bias},
                                {"smoothing", problem.smoothing}},
                               {{"mean", problem.mean},
                                {"rstd", problem.rstd},
                                {"output.scales", problem.scales},
                                {"dropout.mask", problem.dropout.mask}});
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const int tensors = 1 + int{problem.residual.is_present} + int{problem.sum.is_present};
    return rows_cost<Tile>(layout_of(problem, device), device,
                           tensors * size_of(problem.type) + size_of(problem.output_type));
  }

  static void run(const Problem& problem, const Launch& call) {
    if (problem.has_amax && (!problem.accumulates_amax || problem.rows == 0)) {
      launch<Target, start_amax<Tile>>({.blocks = 1, .threads = 1, .uses_pdl = true}, call,
                                       AmaxStart{problem.amax, problem.accumulates_amax});
    }
    if (problem.rows == 0) return;
    const RowLayout layout = layout_of(problem, call.device);
    ForwardParameters<Real> parameters{
        .layout = layout,
        .first_row = 0,
        .prefetching_blocks = prefetching_blocks(layout, call.device),
        .kept_chunks = std::min(layout.chunks, max_kept_chunks),
        .per_column = Real{1} / static_cast<Real>(std::max(problem.width, 1)),
        .eps = static_cast<Real>(problem.eps),
        .problem = problem};
    // A loop in the kernel would hold its invariants in a third of the registers.
    for (; parameters.first_row < problem.rows; parameters.first_row += layout.row_step) {
      const std::int64_t rows = std::min(layout.row_step, problem.rows - parameters.first_row);
      launch<Target, norm_forward<Tile>>({.blocks = static_cast<int>(ceil_div(rows, layout.rows)),
                                          .threads = layout.threads,
                                          .shared_bytes = parameters.kept_chunks * chunk_bytes,
                                          .uses_pdl = true,
                                          .max_shared_bytes = max_kept_chunks * chunk_bytes},
                                         call, parameters);
    }
  }

 private:
  static constexpr int chunk_bytes = Tile::max_threads * sizeof(typename RowFragment<Tile>::Values);
  static constexpr int max_kept_chunks =
      Tile::holds_rows ? 0 : spare_shared_bytes<Target> / chunk_bytes;

  /// Measured on an H100: prefetching more slows the previous kernel by as much as it saves.
  static int prefetching_blocks(const RowLayout& layout, const DeviceProperties& device) {
    constexpr int bytes_per_unit = 32 * 1024;
    constexpr int bytes_per_thread = Tile::values * sizeof(typename Tile::Input);
    return device.compute_units * bytes_per_unit / (layout.threads * bytes_per_thread);
  }

  /// Small blocks finish and make room one by one, which keeps the memory evenly busy.
  static RowLayout layout_of(const Problem& problem, const DeviceProperties& device) {
    return Tile::layout(
        problem.rows, problem.width,
        {.compute_units = device.compute_units,
         .threads = 128,
         .min_lanes = problem.has_block_scales || Tile::rotates ? Tile::block_lanes : 1});
  }
};

template <class Config>
using NormVectors = Norm<VectorTile<Config>>;
template <class Config>
using NormGeneral = Norm<GeneralTile<Config>>;
template <class Config>
using NormRotatedVectors = Norm<VectorTile<Config, true>>;
template <class Config>
using NormRotatedGeneral = Norm<GeneralTile<Config, true>>;

}  // namespace quantkernels::gpu::portable::norm
