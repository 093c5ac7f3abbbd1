// Quantises any layout, an element at a time. One kernel serves all the types that are built.
#pragma once

#include <cstdint>
#include <type_traits>

#include "formats/chosen_type.hpp"
#include "gpu/portable/quantize/element_batch.hpp"
#include "gpu/portable/quantize/launch.hpp"
#include "gpu/portable/quantize/slots.hpp"
#include "gpu/portable/quantize/vectors.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int usual_general_tile = 4096;
inline constexpr int largest_general_tile = 32768;

using GeneralSlots = BlockSlots<usual_general_tile>;

template <bool rotates>
QK_DEVICE void measure_elements(const GeneralParameters& parameters, const Tiling& tiling,
                                const Tile& tile, GeneralSlots& slots) {
  // A thread's elements often share a block, which then takes one atomic.
  int held_slot = 0;
  MagnitudeBits held = 0;
  for_each_batch<rotates>(parameters, tiling, tile, [&](const ElementBatch& batch) {
    QK_UNROLL
    for (int index = 0; index < ElementBatch::size; ++index) {
      const bool is_held = batch.slots[index] == held_slot;
      if (!is_held && held != 0) slots.raise(held_slot, held);
      held = larger(is_held ? held : 0, magnitude_of(batch.values[index]));
      held_slot = batch.slots[index];
    }
  });
  if (held != 0) slots.raise(held_slot, held);
}

template <bool rotates>
QK_DEVICE void cast_elements(const GeneralParameters& parameters, const TiledOutput& output,
                             const Tile& tile, const GeneralSlots& slots) {
  for_each_batch<rotates>(parameters, output.tiling, tile, [&](const ElementBatch& batch) {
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
      if (batch.is_outside[index]) continue;
      static_cast<std::uint8_t*>(output.codes)[batch.code_offsets[index]] =
          static_cast<std::uint8_t>(codes >> 8 * index);
    }
  });
}

template <class Target, class Problem, bool rotates>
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
      if (output.scaling.needs_amax())
        measure_elements<rotates>(parameters, output.tiling, tile, slots);
      block_barrier();
      slots.settle(output, tile, thread_index(), general_threads);
      block_barrier();
    }
    if (!pass.only_measures()) cast_elements<rotates>(parameters, output, tile, slots);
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
      GeneralParameters parameters{0, problem.input_type, problem.output_type, pass,
                                   problem.hadamard};
      if constexpr (std::is_same_v<Problem, QuantizeProblem>) {
        if (problem.hadamard.rotates()) {
          return launch_blocks<Target, quantize_general<Target, Problem, true>>(
              pass.tiles(), general_threads, call, parameters);
        }
      }
      launch_blocks<Target, quantize_general<Target, Problem, false>>(pass.tiles(), general_threads,
                                                                      call, parameters);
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
