// Quantises in tiles: scale blocks of several rows, varlen batches, and the transposed copy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/portable/quantize/tile_kernel.hpp"

namespace quantkernels::gpu::portable::quantize {

/// The activations are most of their kernel's code, so all input types share that kernel.
template <class OfTarget, class Format, int tile_rows, int tile_columns>
struct ActivatedTile {
  using Target = OfTarget;
  using Input = float;
  using Output = Format;
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
};

/// A tile has `Config::rows` rows and as many columns, or up to `Config::columns` for a wide block.
template <class Config, Task task>
struct Tiles {
  using Problem = ProblemFor<task>;
  using Target = typename Config::Target;
  using KernelConfig = std::conditional_t<
      task == Task::gated,
      ActivatedTile<Target, typename Config::Output, Config::rows, Config::columns>, Config>;
  static constexpr int input_bytes = sizeof(typename Config::Input);
  static constexpr int vector_size = RealVector<typename KernelConfig::Input>::size;
  static_assert(Config::rows % 64 == 0 && Config::columns % 64 == 0);
  static_assert(Config::rows <= Config::columns && Config::rows * Config::columns <= 32768);

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    if (problem.hadamard.rotates()) return refuse("this instance has no Hadamard rotation");
    if (const Refusal why = check_activation(problem, task)) return why;
    const QuantizedOutput& first = problem.outputs().front();
    if (const Refusal why = check_source(problem, input_bytes, vector_size)) return why;
    const TileShape shape = shape_of(problem);
    for (const QuantizedOutput& output : problem.outputs()) {
      if (const Refusal why = check_blocks(output.layout, shape)) return why;
    }
    if (problem.output_count == 2) {
      if (!problem.outputs().back().layout.has_flipped_codes()) {
        return refuse("transposed must have adjacent elements along its last axis");
      }
      if (!outputs_share_tiles(problem, shape)) {
        return refuse("with a transposed copy, each block must divide {} or be a multiple of it",
                      Config::rows);
      }
    }
    if (!writes_rows(problem)) return {};
    return check_vectors("output", first.codes, 1, vector_size, first.layout, &Offsets::code);
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const TileShape shape = shape_of(problem);
    const BlockLayout& layout = problem.layout();
    const std::int64_t rows =
        layout.is_varlen() ? std::min(layout.rows.size, layout.rows.block) : layout.rows.size;
    const double used =
        std::min(1.0, 2.0 * static_cast<double>(rows + 1) / Config::rows) *
        std::min(1.0, 2.0 * static_cast<double>(layout.columns.size + 1) / (8 * vector_size));
    const bool measures_first = std::ranges::any_of(
        problem.outputs(),
        [&](const QuantizedOutput& output) { return needs_measuring(output, shape); });
    return passes_cost(problem, device, measures_first, (task == Task::gated ? 0.6 : 0.8) * used);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties&) {
    return amax_workspace_bytes(problem);
  }

  static void run(const Problem& problem, const Launch& call) {
    const auto run_pass = [&](const Pass<2>& pass) {
      constexpr int threads_down = Config::rows / thread_rows;
      const int across =
          round_up(ceil_div(pass.outputs[0].tiling.columns.extent, vector_size), 64 / threads_down);
      TileParameters parameters{
          .threads = threads_down * across,
          .threads_across = DivisorOf<int>(across),
          .input_type = problem.input_type,
          .writes_rows = writes_rows(problem),
          .writes_columns = writes_columns(problem),
          .blocks = {ScaleBlocks(pass.outputs[0].tiling), ScaleBlocks(pass.outputs[1].tiling)},
          .pass = pass};
      launch_blocks<Target, quantize_tiles<KernelConfig, task>>(pass.tiles(), parameters.threads,
                                                                call, parameters);
    };
    around_passes<Target, KernelConfig>(problem, call, [&](const Scaling& multiply) {
      run_passes<2>(problem, problem.outputs(), shape_of(problem), multiply,
                    backend<Target, KernelConfig>(call, run_pass));
    });
  }

 private:
  static bool writes_rows(const Problem& problem) {
    return problem.output_count == 2 || !problem.layout().has_flipped_codes();
  }

  static bool writes_columns(const Problem& problem) {
    return problem.outputs().back().layout.has_flipped_codes();
  }

  static TileShape shape_of(const Problem& problem) {
    const QuantizedOutput& output = problem.outputs().front();
    const bool needs_width = problem.output_count == 1 && !writes_columns(problem) &&
                             needs_measuring(output, {Config::rows, Config::rows}) &&
                             !needs_measuring(output, {Config::rows, Config::columns});
    return {Config::rows, needs_width ? Config::columns : Config::rows};
  }

  /// A thread tile must lie in one block, in one for each row, or in one for each column.
  static Refusal check_blocks(const BlockLayout& layout, TileShape shape) {
    const auto per_tile = [](const BlockedAxis& axis, int extent) {
      return std::clamp<std::int64_t>(std::min(extent / axis.block, axis.blocks), 1, extent);
    };
    const std::int64_t down = layout.is_varlen() ? 1 : per_tile(layout.rows, shape.rows);
    const std::int64_t across = per_tile(layout.columns, shape.columns);
    const bool is_per_row = down > 1 && layout.rows.block == 1;
    const bool is_per_column = layout.columns.block == 1;
    const bool rows_fit = down == 1 || is_per_row || layout.rows.block % thread_rows == 0;
    const bool columns_fit = is_per_column ? !is_per_row : layout.columns.block % vector_size == 0;
    if (rows_fit && columns_fit && down * across <= max_tile_blocks) return {};
    return refuse(
        "the blocks are {} x {}, and this instance needs sides of 1 or multiples of 8, with at "
        "most {} blocks to a tile",
        layout.rows.block, layout.columns.block, max_tile_blocks);
  }
};

template <class Config>
using QuantizeTiles = Tiles<Config, Task::quantize>;
template <class Config>
using QuantizeGatedTiles = Tiles<Config, Task::gated>;
template <class Config>
using QuantMaxTiles = Tiles<Config, Task::quant_max>;

}  // namespace quantkernels::gpu::portable::quantize
