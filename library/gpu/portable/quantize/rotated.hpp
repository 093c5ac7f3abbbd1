// quantize with a Hadamard rotation: what an instance accepts, what it costs, and its launch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "gpu/portable/quantize/rotated_kernel.hpp"

namespace quantkernels::gpu::portable::quantize {

/// `Config::threads` is the size of a block, unless the spans fill another better.
template <class Config, Task task>
struct Rotated {
  using Problem = QuantizeProblem;
  using Target = typename Config::Target;
  using Input = typename Config::Input;
  using Rotation = TeamRotation<Input>;
  static constexpr int vector_size = RealVector<Input>::size;
  static constexpr int max_teams = max_rotated_threads / Rotation::lanes;
  static_assert(Config::threads % 64 == 0 && Config::threads <= max_rotated_threads);

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    const BlockLayout& layout = problem.layout();
    if (!problem.hadamard.rotates()) return refuse("this instance needs a Hadamard rotation");
    if (const Refusal why = check_activation(problem, task)) return why;
    if (const Refusal why = check_span_grid(problem, part_columns)) return why;
    if (layout.columns.size > 0 && layout.columns.block % problem.hadamard.order != 0) {
      return refuse("{} adjacent elements share a scale, and this instance needs a multiple of {}",
                    layout.columns.block, problem.hadamard.order);
    }
    if (const Refusal why = check_source(problem, sizeof(Input), vector_size)) return why;
    return check_vectors("output", problem.outputs()[0].codes, 1, vector_size, layout,
                         &Offsets::code);
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const QuantizedOutput output = stacked(problem.outputs()[0]);
    const TileShape span = span_of(output);
    const double used = 1.0 * span.columns / round_up(span.columns, Rotation::columns);
    return passes_cost(problem, device, needs_measuring(output, span), 0.9 * used);
  }

  static void run(const Problem& problem, const Launch& call) {
    const QuantizedOutput output = stacked(problem.outputs()[0]);
    const BlockLayout& layout = problem.layout();
    const bool is_stacked = stacks_rows(problem.outputs()[0]);
    const auto run_pass = [&](const Pass<1>& pass) {
      const Tiling& tiling = pass.outputs[0].tiling;
      const int teams = is_stacked ? static_cast<int>(layout.rows.block)
                                   : ceil_div(tiling.columns.extent, Rotation::columns);
      const int groups = groups_of(teams * Rotation::lanes);
      const Offsets team_strides =
          is_stacked ? layout.rows.strides
                     : Offsets{Rotation::columns, Rotation::columns, Rotation::columns};
      RotatedParameters parameters{
          .threads = round_up(groups * teams * Rotation::lanes, Target::wave_size),
          .group_teams = DivisorOf<int>(teams),
          .groups = groups,
          .regular = regular_spans(tiling, team_strides, pass.source.has_up),
          .team_strides = team_strides,
          .team_columns = is_stacked ? 0 : Rotation::columns,
          .hadamard = problem.hadamard,
          .source = pass.source,
          .cast = pass.cast,
          .output_type = problem.output_type,
          .codes = pass.outputs[0].codes,
          .scaling = pass.outputs[0].scaling,
          .grid = SpanGrid(tiling)};
      plan_prefetch(parameters, call.device);
      launch_blocks<Target, quantize_rotated<Target, Input, task>>(
          ceil_div(pass.tiles(), groups), parameters.threads, call, parameters);
    };
    around_passes<Target, Owner>(problem, call, [&](const Scaling& multiply) {
      run_passes<1>(problem, {&output, 1}, span_of(output), multiply,
                    backend<Target, Owner>(call, run_pass));
    });
  }

 private:
  using Owner = RotatedFragment<Target, Input, task>;

  /// Of a block that is not held whole. Each part may cost an atomic.
  static constexpr int part_columns =
      std::max(Config::threads, 128) / Rotation::lanes * Rotation::columns;

  /// Whether a group holds a block of several rows, such as 128 × 128, with a team for each.
  static bool stacks_rows(const QuantizedOutput& output) {
    const BlockLayout& layout = output.layout;
    return output.scale_source == ScaleSource::computed && !layout.is_varlen() &&
           holds_whole_blocks({max_teams, Rotation::columns}, layout) && layout.rows.block > 1 &&
           layout.rows.size % layout.rows.block == 0;
  }

  /// With only the first row of each such block, which is then a span.
  static QuantizedOutput stacked(QuantizedOutput output) {
    if (!stacks_rows(output)) return output;
    BlockedAxis& rows = output.layout.rows;
    Offsets strides;
    strides.advance(rows.strides, rows.block, 1);
    rows = {.size = rows.blocks, .block = 1, .blocks = rows.blocks, .strides = strides};
    return output;
  }

  static TileShape span_of(const QuantizedOutput& output) {
    const std::int64_t block = output.layout.columns.block;
    const bool is_held_whole =
        output.scale_source == ScaleSource::computed &&
        holds_whole_blocks({1, max_teams * Rotation::columns}, output.layout);
    return {1,
            static_cast<int>(is_held_whole ? block : std::min<std::int64_t>(block, part_columns))};
  }

  static RegularSpans regular_spans(const Tiling& tiling, const Offsets& team_strides,
                                    bool has_up) {
    const AxisTiling& rows = tiling.rows;
    const AxisTiling& columns = tiling.columns;
    const bool has_plain_rows = (rows.size == 1 || rows.block == 1) && tiling.batch_rank == 0 &&
                                tiling.varlen.sequences.packing == Packing::none;
    const bool has_equal_spans = columns.size % columns.extent == 0 &&
                                 (columns.block == columns.extent || columns.block == columns.size);
    const auto fits = [](std::int64_t stride) { return stride >= 0 && std::in_range<int>(stride); };
    const auto is_shared = [&](const Offsets& strides) {
      return fits(strides.real) && strides.code == strides.real &&
             (!has_up || strides.up == strides.real);
    };
    const Offsets row_strides = rows.size == 1 ? Offsets{} : rows.strides;
    const std::int64_t span_scale_stride = columns.block < columns.size ? columns.strides.scale : 0;
    return {.exists = has_plain_rows && has_equal_spans && is_shared(row_strides) &&
                      is_shared(team_strides) && fits(row_strides.scale) && fits(span_scale_stride),
            .row_stride = static_cast<int>(row_strides.real),
            .team_stride = static_cast<int>(team_strides.real),
            .row_scale_stride = static_cast<int>(row_strides.scale),
            .span_scale_stride = static_cast<int>(span_scale_stride)};
  }

  /// A thread prefetches for one that starts soon after it. Much further ahead costs a quarter.
  static void plan_prefetch(RotatedParameters& parameters, const DeviceProperties& device) {
    constexpr std::int64_t bytes_per_unit = 48 * 1024;
    RegularSpans& regular = parameters.regular;
    const SpanGrid& grid = parameters.grid;
    if (!regular.exists || parameters.scaling.step == ScaleStep::measure) return;
    const int per_row = grid.per_row.value();
    const bool has_one_row = grid.count == per_row;
    const std::int64_t stride = has_one_row ? grid.extent : regular.row_stride;
    if (stride == 0) return;
    const int element_bytes = int{sizeof(Input)} * (parameters.source.has_up ? 2 : 1);
    const std::int64_t steps =
        ceil_div(device.compute_units * bytes_per_unit, stride * element_bytes);
    regular.ahead = steps * stride;
    regular.prefetching_spans = static_cast<int>(
        std::max<std::int64_t>(grid.count - steps * (has_one_row ? 1 : per_row), 0));
  }

  /// The kernel is nearly bound by its instructions, so at most a 16th of a block's lanes may idle.
  static int groups_of(int group_threads) {
    int groups = std::max(Config::threads / group_threads, 1);
    const auto wastes_lanes = [](int used) {
      return 16 * (round_up(used, Target::wave_size) - used) > used;
    };
    while (wastes_lanes(groups * group_threads) &&
           (groups + 1) * group_threads <= max_rotated_threads / 2) {
      ++groups;
    }
    return groups;
  }
};

template <class Config>
using QuantizeRotated = Rotated<Config, Task::quantize>;
template <class Config>
using QuantizeGatedRotated = Rotated<Config, Task::gated>;

}  // namespace quantkernels::gpu::portable::quantize
