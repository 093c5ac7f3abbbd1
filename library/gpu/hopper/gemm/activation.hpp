// Activating and gating a tile's results in their registers.
#pragma once

#include "gpu/common/sigmoid_activation.hpp"
#include "gpu/hopper/gemm/fragment.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// With a gate, the results then lie in the first half of the columns.
template <class Shape>
QK_DEVICE void activate(const GemmProblem& problem, typename Shape::template Strips<float>& results,
                        int rows) {
  const SigmoidActivation activation(problem.activation);
  const int size = Shape::tile.is_upright() ? Shape::tile.columns : rows;
  if (!problem.is_gated()) {
    for_each_value<Shape>(size, [&](int i, int j) {
      QK_UNROLL for (auto& strip : results) strip(i, j) = activation(strip(i, j));
    });
  } else if constexpr (Shape::tile.is_upright()) {
    constexpr int of_strip = strip_size / 4;
    auto& [all] = results;
    for_each_value<Shape>(size / 2, [&](int i, int j) {
      const int gate = j + j / of_strip * of_strip;
      all(i, j) = activation(all(i, gate), all(i, gate + of_strip));
    });
  } else {
    auto& [gates, ups] = results;
    for_each_value<Shape>(size,
                          [&](int i, int j) { gates(i, j) = activation(gates(i, j), ups(i, j)); });
  }
}

}  // namespace quantkernels::gpu::hopper::gemm
