// Computes tensor scales in their own memory: clears them, raises them to the largest finite
// magnitude of their matrices, and divides.
#pragma once

#include <cstdint>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/common/pdl.hpp"
#include "problem/groupwise.hpp"

namespace quantkernels::gpu::portable::groupwise {

inline constexpr int measuring_threads = 256;
/// How many loads a thread has in flight.
inline constexpr int measuring_steps = 8;

struct TensorScaleParameters {
  std::int64_t first_block = 0;
  GroupwiseQuantizeProblem problem;
  Divisor blocks_per_matrix{};
  Divisor loads_per_row{};
  bool is_measured = false;
};

// `Owner` gives each file of instances its own copy of a kernel.

template <class Owner>
__global__ void begin_or_end_tensor_scales(const TensorScaleParameters parameters) {
  pdl_release_and_wait();
  const std::int64_t index =
      (parameters.first_block + block_index()) * measuring_threads + thread_index();
  if (index >= parameters.problem.new_tensor_scales) return;
  float& scale = parameters.problem.tensor_scale(index);
  scale = parameters.is_measured ? tensor_scale_for<typename Owner::Output>(bits_of(scale)) : 0;
}

/// A load is `size` elements: one, or 16 bytes.
template <class Owner, int size>
__global__ void __launch_bounds__(measuring_threads)
    measure_matrices(const TensorScaleParameters parameters) {
  using Input = typename Owner::Input;
  const GroupwiseQuantizeProblem& problem = parameters.problem;
  const GroupLayout& layout = problem.layout;
  const auto [matrix, part] =
      parameters.blocks_per_matrix.divide(parameters.first_block + block_index());
  const GroupOffsets origin = layout.matrix_origin(matrix);
  pdl_wait_and_release();

  Words<4> loaded[measuring_steps];
  QK_UNROLL
  for (int step = 0; step < measuring_steps; ++step) {
    const auto [row, load] = parameters.loads_per_row.divide(
        (part * measuring_steps + step) * measuring_threads + thread_index());
    const Input* const from = static_cast<const Input*>(problem.input) + origin.real +
                              row * layout.rows.strides.real +
                              load * (size > 1 ? size : layout.columns.strides.real);
    if constexpr (size > 1) {
      loaded[step] = load_if<false>(row < layout.rows.size, from);
    } else {
      loaded[step].at[0] = row < layout.rows.size ? bits_of(widen(*from)) : 0;
    }
  }
  MagnitudeBits amax = 0;
  QK_UNROLL
  for (const Words<4>& words : loaded) {
    float values[size] = {float_of(words.at[0])};
    QK_UNROLL
    for (int word = 0; size > 1 && word < 4; ++word) {
      unpack<Input>(words.at[word], values + word * per_word<Input>);
    }
    QK_UNROLL
    for (const float value : values) amax = larger(amax, finite_magnitude_of(value));
  }
  amax = largest_in_block<Owner::Target::wave_size>(amax, measuring_threads);
  if (thread_index() != 0) return;
  GlobalAtomics::raise(problem.scaling.tensor_scale + origin.tensor_scale, float_of(amax));
}

template <class Owner, int size>
void compute_tensor_scales(const GroupwiseQuantizeProblem& problem, const Launch& call) {
  using Target = typename Owner::Target;
  if (problem.new_tensor_scales == 0) return;
  TensorScaleParameters parameters{.problem = problem};
  const auto begin_or_end = [&] {
    launch_blocks<Target, begin_or_end_tensor_scales<Owner>>(
        ceil_div(problem.new_tensor_scales, measuring_threads), measuring_threads, call,
        parameters);
  };
  begin_or_end();
  if (const GroupLayout& layout = problem.layout; layout.elements() > 0) {
    const std::int64_t loads = layout.columns.size / size;
    const std::int64_t blocks =
        ceil_div(layout.rows.size * loads, measuring_threads * measuring_steps);
    parameters.loads_per_row = Divisor(loads);
    parameters.blocks_per_matrix = Divisor(blocks);
    launch_blocks<Target, measure_matrices<Owner, size>>(layout.matrices * blocks,
                                                         measuring_threads, call, parameters);
  }
  parameters.is_measured = true;
  begin_or_end();
}

}  // namespace quantkernels::gpu::portable::groupwise
