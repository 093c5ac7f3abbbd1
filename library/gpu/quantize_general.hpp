// Quantises any layout, an element at a time. One kernel serves all the types that are built.
#pragma once

#include <cstdint>

#include "gpu/quantize_launch.hpp"
#include "gpu/quantize_slots.hpp"
#include "gpu/quantize_vectors.hpp"
#include "problem/built_types.hpp"

namespace quantkernels::gpu {

inline constexpr int general_threads = 256;
inline constexpr int usual_general_tile = 2048;
inline constexpr int largest_general_tile = 32768;

struct GeneralParameters {
  std::int64_t first_block;
  DType input_type;
  DType output_type;
  Pass<2> pass;
};

/// Calls `body` with a value of whichever of the types is `dtype`. Types that are not built leave
/// no code.
template <class... Types, class Body>
QK_DEVICE void with_built_type(DType dtype, const Body& body) {
  const auto try_type = [&](auto value) {
    constexpr DType candidate = dtype_of<decltype(value)>;
    if constexpr (is_built<candidate>) {
      if (dtype == candidate) body(value);
    }
  };
  (try_type(Types{}), ...);
}

QK_DEVICE float real_value(const GeneralParameters& parameters, const Offsets& at) {
  const RealSource& source = parameters.pass.source;
  float value[1] = {0};
  float up = 1;
  with_built_type<float, Fp16, Bf16>(parameters.input_type, [&](auto type) {
    value[0] = widen(static_cast<const decltype(type)*>(source.input)[at.real]);
    if (source.has_up) up = widen(static_cast<const decltype(type)*>(source.up)[at.up]);
  });
  activate(source.activation, value);
  return value[0] * up;
}

QK_DEVICE std::uint8_t code_of(const GeneralParameters& parameters, float value) {
  std::uint32_t word[1] = {0};
  with_built_type<E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, HiF8, std::int8_t>(
      parameters.output_type, [&](auto type) {
        encode<decltype(type)>(parameters.pass.cast, word,
                               [&](int index) { return index == 0 ? value : 0.0F; });
      });
  return static_cast<std::uint8_t>(word[0]);
}

/// Calls `body(offsets, slot)` for this thread's elements of a tile.
template <class Body>
QK_DEVICE void for_each_element(const Tiling& tiling, const Tile& tile, const Body& body) {
  const auto columns = static_cast<unsigned>(tile.columns);
  const auto block_of = [](unsigned place, const Cut& cut) {
    return cut.blocks_per_tile == 1 ? 0 : place / static_cast<unsigned>(cut.block_in_tile);
  };
#pragma unroll 1
  for (unsigned index = thread_index(); index < tile.rows * columns; index += general_threads) {
    const unsigned row = tile.rows == 1 ? 0 : index / columns;
    const unsigned column = index - row * columns;
    Offsets at = tile.origin;
    at.advance(tiling.rows.strides, row, 0);
    at.advance(tiling.columns.strides, column, 0);
    body(at, block_of(row, tiling.rows) * tiling.columns.blocks_per_tile +
                 block_of(column, tiling.columns));
  }
}

template <class Target, class Problem>
__global__ void __launch_bounds__(general_threads)
    quantize_general(const GeneralParameters parameters) {
  __shared__ BlockSlots<usual_general_tile> slots;
  const Pass<2>& pass = parameters.pass;
  join_stream();
#pragma unroll 1
  for (int which = 0; which < pass.output_count; ++which) {
    const TiledOutput& output = pass.outputs[which];
    const Tile tile = output.tiling.tile(parameters.first_block + block_index());
    slots.clear(output.tiling, general_threads);
    block_barrier();

    if (output.scaling.needs_amax()) {
      // A thread's elements often share a block, which then takes one atomic.
      int held_slot = 0;
      MagnitudeBits held = 0;
      for_each_element(output.tiling, tile, [&](const Offsets& at, int slot) {
        if (slot != held_slot && held != 0) slots.raise(held_slot, held);
        held = larger(slot == held_slot ? held : 0, magnitude_of(real_value(parameters, at)));
        held_slot = slot;
      });
      if (held != 0) slots.raise(held_slot, held);
    }
    block_barrier();
    slots.settle(output, tile, general_threads);
    block_barrier();

    if (pass.only_measures()) continue;
    for_each_element(output.tiling, tile, [&](const Offsets& at, int slot) {
      static_cast<std::uint8_t*>(output.codes)[at.code] =
          code_of(parameters, real_value(parameters, at) * slots.multiplier(slot));
    });
    block_barrier();
  }
}

template <class Target, class GeneralProblem>
struct General {
  using Problem = GeneralProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static double cost(const Problem& problem, const DeviceProperties&) {
    const bool measures_first =
        std::ranges::any_of(problem.outputs(), [](const QuantizedOutput& output) {
          return output.layout.elements() > 0 &&
                 needs_measuring(output, measuring_tile(output.layout, usual_general_tile,
                                                        largest_general_tile));
        });
    return 1.0 + passes_cost(problem, measures_first, 0.1);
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
    with_amax<Target, Problem>(problem, call, [&](const Scaling& multiply) {
      run_general_passes(problem, usual_general_tile, largest_general_tile, multiply,
                         backend<Target, Problem>(call, run_pass));
    });
  }
};

template <class Config>
using QuantizeGeneral = General<typename Config::Target, QuantizeProblem>;
template <class Config>
using QuantMaxGeneral = General<typename Config::Target, QuantMaxProblem>;

}  // namespace quantkernels::gpu
