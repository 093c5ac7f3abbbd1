// The split-K reduction: adds the partial sums and applies the epilogue.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/integers.hpp"
#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/common/pdl.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::inline common {

inline constexpr int split_reduction_threads = 128;

/// The adjacent sums that one thread takes.
template <class Sum>
inline constexpr int reduction_width = 16 / sizeof(Sum);

struct SplitReduction {
  GemmProblem problem;
  const void* partial_sums;
  int splits;
  std::int64_t first_block;  ///< This launch's.
};

/// Adds `splits` vectors that lie `stride` apart, in order. `load` reads one.
template <int in_flight, class Sum, class Load>
QK_DEVICE auto add_splits(const Sum* first, std::int64_t stride, int splits, Load load) {
  using Sums = Vector<Sum, reduction_width<Sum>>;
  Sums total{};
#pragma unroll 1
  for (int done = 0; done < splits; done += in_flight) {
    Sums parts[in_flight]{};
    QK_UNROLL for (int i = 0; i < in_flight; ++i) {
      if (done + i < splits) parts[i] = load(first + (done + i) * stride);
    }
    QK_UNROLL for (const Sums& part : parts) {
      QK_UNROLL for (int j = 0; j < reduction_width<Sum>; ++j) total.at[j] += part.at[j];
    }
  }
  return total;
}

template <class Target, class Sum>
__global__ void __launch_bounds__(split_reduction_threads)
    reduce_splits_kernel(const SplitReduction reduction) {
  constexpr int width = reduction_width<Sum>;
  using Sums = Vector<Sum, width>;
  const GemmProblem& problem = reduction.problem;
  const int row_vectors = ceil_div(problem.n, width);
  const std::int64_t index =
      (reduction.first_block + block_index()) * split_reduction_threads + thread_index();
  const std::int64_t rows = std::int64_t{problem.groups} * problem.m;
  const std::int64_t stacked_row = index / row_vectors;
  const auto group = static_cast<int>(stacked_row / problem.m);
  const auto row = static_cast<int>(stacked_row % problem.m);
  const auto column = static_cast<int>(index % row_vectors) * width;
  const Sum* first =
      static_cast<const Sum*>(reduction.partial_sums) + stacked_row * problem.n + column;

  const auto load_vector = [](const Sum* from) { return *reinterpret_cast<const Sums*>(from); };
  const auto load_elements = [&](const Sum* from) {
    Sums sums{};
    QK_UNROLL for (int j = 0; j < width; ++j) {
      if (column + j < problem.n) sums.at[j] = from[j];
    }
    return sums;
  };

  pdl_release_and_wait();
  if (stacked_row >= rows) return;
  // The scales and the bias load while the sums do.
  const auto column_scales = load_column_scales<width>(problem, group, column);
  const float row_scale = load_row_scale(problem, group, row);
  with_out_type<Sum>(problem, [&]<class Out>(Out) {
    const OutColumns<Out, width> out(problem, group, column, column_scales);
    const std::int64_t stride = rows * problem.n;
    out.store(row, row_scale,
              problem.n % width == 0
                  ? add_splits<16>(first, stride, reduction.splits, load_vector)
                  : add_splits<4>(first, stride, reduction.splits, load_elements));
  });
}

/// Whether the main kernel writes bare sums to the workspace, and leaves the epilogue to another.
inline bool defers_epilogue(const GemmProblem& problem, int splits) {
  return splits > 1 || problem.has_nonlinear_epilogue();
}

template <class Sum>
std::size_t partial_sums_bytes(const GemmProblem& problem, int splits) {
  const int matrices = problem.has_group_offsets ? 1 : problem.groups;
  return defers_epilogue(problem, splits) ? sizeof(Sum) * splits * matrices * problem.m * problem.n
                                          : 0;
}

/// The problem that writes those sums.
template <class Sum>
GemmProblem partial_sums_of(GemmProblem problem, void* workspace) {
  const std::int64_t group_stride =
      problem.has_group_offsets ? 0 : std::int64_t{problem.m} * problem.n;
  problem.out = {workspace, group_stride, problem.n, 1};
  problem.out_type = dtype_of<Sum>;
  problem.bias_type = DType::none;
  problem.accumulate = false;
  problem.activation = Activation::none;
  problem.gate = GateLayout::none;
  problem.out_scales = {};
  if (!scales_vary_along_k(problem.scale_mode)) problem.a_scales = problem.b_scales = {};
  return problem;
}

/// The workspace holds Sum[splits][G][M][N]. Not for problems with offsets or row counts.
template <class Target, class Sum>
void reduce_splits(const GemmProblem& problem, int splits, const Launch& call) {
  const std::int64_t vectors =
      std::int64_t{problem.groups} * problem.m * ceil_div(problem.n, reduction_width<Sum>);
  SplitReduction reduction{problem, call.workspace, splits, 0};
  launch_blocks<Target, reduce_splits_kernel<Target, Sum>>(
      ceil_div(vectors, split_reduction_threads), split_reduction_threads, call, reduction);
}

}  // namespace quantkernels::gpu::inline common
