// Quantises any layout, an element at a time. One kernel serves all the types that are built.
#pragma once

#include <cstdint>

#include "formats/chosen_type.hpp"
#include "gpu/portable/quantize/launch.hpp"
#include "gpu/portable/quantize/slots.hpp"
#include "gpu/portable/quantize/vectors.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int general_threads = 256;
inline constexpr int usual_general_tile = 4096;
inline constexpr int largest_general_tile = 32768;

struct GeneralParameters {
  std::int64_t first_block;
  DType input_type;
  DType output_type;
  Pass<2> pass;
};

/// Four elements of a tile, a block of threads apart, so that their loads overlap.
struct ElementBatch {
  static constexpr int size = 4;

  QK_DEVICE ElementBatch(const GeneralParameters& parameters, const Tiling& tiling,
                         const Tile& tile, int first) {
    const auto block_of = [](unsigned place, const AxisTiling& axis_tiles) {
      return axis_tiles.blocks_per_tile == 1
                 ? 0
                 : place / static_cast<unsigned>(axis_tiles.block_in_tile);
    };
    Offsets at[size];
    QK_UNROLL
    for (int index = 0; index < size; ++index) {
      // Past the tile's end a batch repeats its first element, which changes nothing.
      const int next = first + index * general_threads;
      const unsigned element = next < tile.rows * tile.columns ? next : first;
      const unsigned row = tile.rows == 1 ? 0 : element / static_cast<unsigned>(tile.columns);
      const unsigned column = element - row * tile.columns;
      at[index] = tile.origin;
      at[index].advance(tiling.rows.strides, row, 0);
      at[index].advance(tiling.columns.strides, column, 0);
      code_offsets[index] = at[index].code;
      slots[index] = block_of(row, tiling.rows) * tiling.columns.blocks_per_tile +
                     block_of(column, tiling.columns);
    }

    const RealSource& source = parameters.pass.source;
    const auto load = [&](const void* tensor, std::int64_t Offsets::* offset, float (&to)[size]) {
      with_built_type<float, Fp16, Bf16>(parameters.input_type, [&]<class T>() {
        QK_UNROLL
        for (int index = 0; index < size; ++index) {
          to[index] = widen(static_cast<const T*>(tensor)[at[index].*offset]);
        }
      });
    };
    load(source.input, &Offsets::real, values);
    activate(source.activation, values);
    if (!source.has_up) return;
    float up[size]{};
    load(source.up, &Offsets::up, up);
    QK_UNROLL
    for (int index = 0; index < size; ++index) values[index] *= up[index];
  }

  float values[size]{};
  int slots[size]{};
  std::int64_t code_offsets[size]{};
};

using GeneralSlots = BlockSlots<usual_general_tile>;
inline constexpr int batch_step = ElementBatch::size * general_threads;

QK_DEVICE void measure_elements(const GeneralParameters& parameters, const Tiling& tiling,
                                const Tile& tile, GeneralSlots& slots) {
  // A thread's elements often share a block, which then takes one atomic.
  int held_slot = 0;
  MagnitudeBits held = 0;
#pragma unroll 1
  for (int first = thread_index(); first < tile.rows * tile.columns; first += batch_step) {
    const ElementBatch batch(parameters, tiling, tile, first);
    QK_UNROLL
    for (int index = 0; index < ElementBatch::size; ++index) {
      const bool is_held = batch.slots[index] == held_slot;
      if (!is_held && held != 0) slots.raise(held_slot, held);
      held = larger(is_held ? held : 0, magnitude_of(batch.values[index]));
      held_slot = batch.slots[index];
    }
  }
  if (held != 0) slots.raise(held_slot, held);
}

QK_DEVICE void cast_elements(const GeneralParameters& parameters, const TiledOutput& output,
                             const Tile& tile, const GeneralSlots& slots) {
#pragma unroll 1
  for (int first = thread_index(); first < tile.rows * tile.columns; first += batch_step) {
    const ElementBatch batch(parameters, output.tiling, tile, first);
    const auto product = [&](int index) {
      return batch.values[index] * slots.multiplier(batch.slots[index]);
    };
    std::uint32_t codes = 0;
    with_built_type<E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, HiF8, std::int8_t>(
        parameters.output_type, [&]<class T>() {
          codes = encode<T, ElementBatch::size>(parameters.pass.cast, product).at[0];
        });
    QK_UNROLL
    for (int index = 0; index < ElementBatch::size; ++index) {
      static_cast<std::uint8_t*>(output.codes)[batch.code_offsets[index]] =
          static_cast<std::uint8_t>(codes >> 8 * index);
    }
  }
}

template <class Target, class Problem>
__global__ void __launch_bounds__(general_threads)
    quantize_general(const GeneralParameters parameters) {
  __shared__ GeneralSlots slots;
  const Pass<2>& pass = parameters.pass;
  pdl_wait_and_release();
#pragma unroll 1
  for (int which = 0; which < pass.output_count; ++which) {
    const TiledOutput& output = pass.outputs[which];
    const Tile tile = output.tiling.tile(parameters.first_block + block_index());
    if (!output.repeats_previous) {
      slots.clear(output.tiling, general_threads);
      block_barrier();
      if (output.scaling.needs_amax()) measure_elements(parameters, output.tiling, tile, slots);
      block_barrier();
      slots.settle(output, tile, thread_index(), general_threads);
      block_barrier();
    }
    if (!pass.only_measures()) cast_elements(parameters, output, tile, slots);
    block_barrier();
  }
}

template <class Target, class GeneralProblem>
struct General {
  using Problem = GeneralProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const bool measures_first =
        std::ranges::any_of(problem.outputs(), [](const QuantizedOutput& output) {
          return output.layout.elements() > 0 &&
                 needs_measuring(output, measuring_tile(output.layout, usual_general_tile,
                                                        largest_general_tile));
        });
    constexpr double start_time = 1;
    return start_time + passes_cost(problem, device, measures_first, /*efficiency=*/0.1);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties&) {
    return amax_workspace_bytes(problem);
  }

  static void run(const Problem& problem, const Launch& call) {
    const auto run_pass = [&](const Pass<2>& pass) {
      GeneralParameters parameters{0, problem.input_type, problem.output_type, pass};
      launch_blocks<Target, quantize_general<Target, Problem>>(pass.tiles(), general_threads, call,
                                                               parameters);
    };
    around_passes<Target, Problem>(problem, call, [&](const Scaling& multiply) {
      run_general_passes(problem, usual_general_tile, largest_general_tile, multiply,
                         backend<Target, Problem>(call, run_pass));
    });
  }
};

template <class Config>
using QuantizeGeneral = General<typename Config::Target, QuantizeProblem>;
template <class Config>
using QuantMaxGeneral = General<typename Config::Target, QuantMaxProblem>;

}  // namespace quantkernels::gpu::portable::quantize
