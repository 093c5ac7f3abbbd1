// The warpgroup that moves a GEMM's data. Its warps divide the jobs: the operands' tiles, the
// results, the scales of each step, and the epilogue's factors.
#pragma once

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/hopper/gemm/leader.hpp"
#include "gpu/hopper/gemm/store.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Gathers one operand's scales, whatever their layout. Rows past the matrix repeat its last.
template <class Shape, bool is_a>
QK_DEVICE void load_step_scales(const GemmParameters& parameters, GemmShared<Shape>& shared) {
  const GemmProblem& problem = parameters.problem;
  const MatrixScales& scales = is_a ? problem.a_scales : problem.b_scales;
  constexpr int count = is_a ? Shape::rows : Shape::b_scale_count;
  constexpr int rows_apart = Shape::summing == Summing::fully_scaled ? 1
                             : Shape::halves_columns                 ? Shape::own_columns
                                                                     : 0;
  const auto staged = [&](int slot) {
    return is_a ? shared.scales[slot].a : shared.scales[slot].b;
  };
  const auto for_each_share = [](auto visit) {
    QK_UNROLL
    for (int first = 0; first < count; first += warp_size) {
      if (first + lane_index() < count) visit(first / warp_size, first + lane_index());
    }
  };
  RingCursor ring(shared.step_ring);
  shared.queue.for_each([&](const GemmWork work, int steps) {
    if (lane_index() >= count) return;
    const int first_row = is_a ? work.first_row : work.first_column;
    const int last_row = (is_a ? problem.m : problem.n) - 1;
    const float* from[ceil_div(count, warp_size)];
    for_each_share([&](int share, int index) {
      const int row = first_row + (is_a ? StepScales<Shape>::row_of(index) : index * rows_apart);
      from[share] = scales.address(work.group, min(row, last_row), work.first_step);
    });
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      float* const to = staged(ring.wait_until_empty());
      if (scales.data == nullptr) {
        for_each_share([&](int, int index) { to[index] = 1; });
        ring.fill().arrive();
      } else {
        for_each_share([&](int share, int index) {
          copy_word(to[index], from[share]);
          from[share] += scales.depth_stride;
        });
        ring.fill().arrive_after_words();
      }
    }
  });
}

template <class Shape>
QK_DEVICE void load_factors(const GemmProblem& problem, const GemmWork& work,
                            GemmShared<Shape>& shared, RingCursor<Shape::queued_factors>& ring) {
  const auto scale = [&](const MatrixScales& scales, int row) {
    return Shape::has_step_scales ? 1.0F : scales.at(work.group, row);
  };
  const auto bias = [&](int column) {
    return problem.out_type == DType::int32
               ? __int_as_float(load_bias<std::int32_t>(problem, work.group, column))
               : load_bias(problem, work.group, column);
  };
  TileFactors<Shape>& factors = shared.factors[ring.wait_until_empty()];
#pragma unroll 4
  for (int index = lane_index(); index < Shape::columns; index += warp_size) {
    const int column = min(work.first_column + index, problem.n - 1);
    factors.columns[index] = {scale(problem.b_scales, column), bias(column)};
  }
#pragma unroll 4
  for (int index = lane_index(); index < Shape::rows; index += warp_size) {
    const int row = min(work.first_row + index, problem.m - 1);
    factors.row_scales[index] = scale(problem.a_scales, row);
  }
  ring.fill().arrive();
}

template <class Shape>
QK_DEVICE void produce(const GemmParameters& parameters, GemmShared<Shape>& shared, int warp) {
  if (warp == 0) {
    if (is_elected()) GemmLeader<Shape>(parameters, shared).run();
    return;
  }
  wait_for_cluster();
  wait_for_previous_kernel();
  RingCursor factors(shared.factor_ring);
  if (warp == 1) {
    BoxSender<Shape> sender(parameters, shared);
    shared.queue.for_each([&](const GemmWork work, int /*steps*/) {
      // Step scales take the other two warps, but leave no factor except the bias.
      if (Shape::has_step_scales) load_factors(parameters.problem, work, shared, factors);
      sender.send(work);
    });
  } else if constexpr (Shape::has_step_scales) {
    warp == 2 ? load_step_scales<Shape, true>(parameters, shared)
              : load_step_scales<Shape, false>(parameters, shared);
  } else if (warp == 2) {
    shared.queue.for_each([&](const GemmWork work, int /*steps*/) {
      load_factors(parameters.problem, work, shared, factors);
    });
  }
}

}  // namespace quantkernels::gpu::hopper::gemm
