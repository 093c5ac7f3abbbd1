// The passes over the input that a quantisation takes. Blocks that fit a tile need one. Larger ones
// need two, and their scales hold the running maximum in between, so that neither needs workspace.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "formats/scales.hpp"
#include "planning/quantize_tiling.hpp"
#include "problem/quantize.hpp"

namespace quantkernels::inline planning {

/// What a pass does about each block of a tile.
enum class ScaleStep {
  none,
  read,      ///< Reads the scale.
  compute,   ///< Writes the scale of the block, which the tile holds whole.
  measure,   ///< Raises the scale, which starts at 0, to what this part of the block needs.
  finish,    ///< Reads a measured scale. One that is still 0 becomes 1.
  multiply,  ///< Raises quant_max's amax.
};

struct Scaling {
  ScaleStep step = ScaleStep::none;
  ScaleRule rule{};
  float* scales = nullptr;            ///< For `multiply`, the running amax.
  const float* multiplier = nullptr;  ///< For `multiply`.

  QK_HOST_DEVICE bool needs_amax() const {
    return step == ScaleStep::compute || step == ScaleStep::measure || step == ScaleStep::multiply;
  }

  /// Takes the step for one block of a tile, and returns what to multiply its values by. Threads
  /// that share a block may all call it, with one as its `writer`. `Atomics` has `load`, `store`
  /// and `raise`, which compares bits as signed integers.
  template <class Atomics>
  QK_HOST_DEVICE float settle(std::int64_t offset, MagnitudeBits amax,
                              bool is_writer = true) const {
    if (step == ScaleStep::none) return 1.0F;
    if (step == ScaleStep::multiply) {
      if (is_writer) raise_amax<Atomics>(scales, Atomics::load(scales), amax);
      return Atomics::load(multiplier);
    }
    float* const place = scales + offset;
    float scale = needs_amax() ? rule.scale_for(amax) : Atomics::load(place);
    if (step == ScaleStep::measure) {
      if (is_writer && amax != 0) Atomics::raise(place, scale);
      return 1.0F;
    }
    const bool is_all_zero = step == ScaleStep::finish && scale == 0;
    if (is_all_zero) scale = 1.0F;
    if (is_writer && (is_all_zero || step == ScaleStep::compute)) Atomics::store(place, scale);
    return 1.0F / scale;
  }
};

struct TiledOutput {
  void* codes = nullptr;
  Scaling scaling;
  Tiling tiling;
  bool repeats_previous = false;  ///< Its codes are those of the output before it in the pass.

  /// `settle` for a tile's block number `block`, unless the tile ends before it.
  template <class Atomics>
  QK_HOST_DEVICE float settle(const Tile& tile, int block_row, int block_column,
                              MagnitudeBits amax) const {
    const bool exists = (block_row == 0 || block_row * tiling.rows.block_in_tile < tile.rows) &&
                        block_column * tiling.columns.block_in_tile < tile.columns;
    if (!exists) return 1.0F;
    return scaling.settle<Atomics>(tile.origin.scale + block_row * tiling.rows.strides.scale +
                                       block_column * tiling.columns.strides.scale,
                                   amax);
  }
};

/// One read of the input. Its outputs' tiles cover the same elements.
template <int max_outputs>
struct Pass {
  RealSource source;
  CastOptions cast;
  int output_count = 0;
  std::array<TiledOutput, max_outputs> outputs{};

  QK_HOST_DEVICE bool only_measures() const {
    return outputs[0].scaling.step == ScaleStep::measure;
  }
  QK_HOST_DEVICE std::int64_t tiles() const { return outputs[0].tiling.count; }
};

/// Sets every scale of a layout to one value.
struct ScaleFill {
  float* scales;
  float value;
  std::int64_t count;
  BlockLayout layout;

  QK_HOST_DEVICE void write(std::int64_t index) const {
    float* place = scales;
    for (int position = 0; position < layout.batch_rank + 2 && index > 0; ++position) {
      const BlockedAxis& axis = position == 0   ? layout.columns
                                : position == 1 ? layout.rows
                                                : layout.batch[position - 2];
      place += index % axis.blocks * axis.strides.scale;
      index /= axis.blocks;
    }
    *place = value;
  }
};

/// Whether tiles of this shape start at the same places whatever the outputs' blocks.
inline bool outputs_share_tiles(const Quantization& problem, TileShape shape) {
  const auto is_regular = [](const BlockedAxis& axis, int extent) {
    return axis.blocks == 1 || extent % axis.block == 0 || axis.block % extent == 0;
  };
  for (const QuantizedOutput& output : problem.outputs()) {
    if (!is_regular(output.layout.rows, shape.rows)) return false;
    if (!is_regular(output.layout.columns, shape.columns)) return false;
  }
  return true;
}

inline bool needs_measuring(const QuantizedOutput& output, TileShape shape) {
  return output.scale_source == ScaleSource::computed && !holds_whole_blocks(shape, output.layout);
}

inline ScaleStep casting_step(const QuantizedOutput& output, TileShape shape) {
  switch (output.scale_source) {
    case ScaleSource::given: return ScaleStep::read;
    case ScaleSource::computed:
      return needs_measuring(output, shape) ? ScaleStep::finish : ScaleStep::compute;
    case ScaleSource::multiplier: return ScaleStep::multiply;
    default: return ScaleStep::none;
  }
}

/// Runs the passes that write some of a problem's outputs, which share tiles of this shape.
/// `backend` has `fill(ScaleFill)` and `run(Pass)`; `multiply` is quant_max's scaling.
template <int max_outputs, class Backend>
void run_passes(const Quantization& problem, std::span<const QuantizedOutput> outputs,
                TileShape shape, const Scaling& multiply, const Backend& backend) {
  const auto fill = [&](const QuantizedOutput& output, float value) {
    const std::int64_t count = output.layout.scales();
    if (count > 0) backend.fill({output.scales, value, count, output.layout});
  };
  if (problem.layout().elements() == 0 || problem.layout().scales() == 0) {
    for (const QuantizedOutput& output : outputs) {
      if (output.scale_source == ScaleSource::computed) fill(output, 1.0F);
    }
    return;
  }

  Pass<max_outputs> pass{.source = problem.source, .cast = problem.cast};
  const auto add = [&](const QuantizedOutput& output, const Scaling& scaling) {
    const bool repeats = output.repeats_first && pass.output_count > 0;
    pass.outputs[pass.output_count++] = {output.codes, scaling, Tiling(output.layout, shape),
                                         repeats};
  };
  for (const QuantizedOutput& output : outputs) {
    if (!needs_measuring(output, shape)) continue;
    fill(output, 0.0F);
    add(output, {ScaleStep::measure, problem.rule, output.scales});
  }
  if (pass.output_count > 0) backend.run(pass);

  pass.output_count = 0;
  for (const QuantizedOutput& output : outputs) {
    const ScaleStep step = casting_step(output, shape);
    add(output,
        step == ScaleStep::multiply ? multiply : Scaling{step, problem.rule, output.scales});
  }
  backend.run(pass);
}

/// The same for a kernel that takes any layout. Its tiles have at most `usual` blocks and `most`
/// elements, which is at least 128 × 128.
template <class Backend>
void run_general_passes(const Quantization& problem, int usual, int most, const Scaling& multiply,
                        const Backend& backend) {
  constexpr TileShape square{128, 128};
  const auto outputs = problem.outputs();
  const auto has_few_blocks = [&](const QuantizedOutput& output) {
    return ceil_div(square.rows, output.layout.rows.block) *
               ceil_div(square.columns, output.layout.columns.block) <=
           usual;
  };
  if (outputs.size() == 2 && outputs_share_tiles(problem, square) &&
      std::ranges::all_of(outputs, has_few_blocks)) {
    return run_passes<2>(problem, outputs, square, multiply, backend);
  }
  for (const QuantizedOutput& output : outputs) {
    const BlockLayout& layout = output.layout;
    TileShape shape = square;
    if (layout.elements() > 0 && !(layout.has_flipped_codes() && has_few_blocks(output))) {
      shape = output.scale_source == ScaleSource::computed ? measuring_tile(layout, usual, most)
                                                           : streaming_tile(layout, usual);
    }
    run_passes<2>(problem, {&output, 1}, shape, multiply, backend);
  }
}

}  // namespace quantkernels::inline planning
