// The warpgroup that feeds a GEMM. Each warp has its own job: tiles, a's scales, b's, and factors.
#pragma once

#include "gpu/gemm_epilogue.hpp"
#include "hopper/gemm_shape.hpp"

namespace quantkernels::hopper {

/// A block loads both halves of a tile of its own, or one half for both blocks of its pair.
template <class Tile>
QK_DEVICE void load_halves(Tile& tile, const CUtensorMap& map, int depth, int first_row, int group,
                           bool is_shared, int rank, Barrier& arrival, bool is_streamed = false) {
  constexpr int half_rows = Tile::rows / 2;
  if (is_shared) {
    tile.template part<2>(rank).load_for_pair(map, {depth, first_row + rank * half_rows, group},
                                              arrival);
  } else if (is_streamed) {
    tile.template part<2>(0).load_once(map, {depth, first_row, group}, arrival);
    tile.template part<2>(1).load_once(map, {depth, first_row + half_rows, group}, arrival);
  } else {
    tile.template part<2>(0).load(map, {depth, first_row, group}, arrival);
    tile.template part<2>(1).load(map, {depth, first_row + half_rows, group}, arrival);
  }
}

template <class Shape>
QK_DEVICE void load_steps(const GemmParameters& parameters, GemmShared<Shape>& shared) {
  const GemmSchedule& schedule = parameters.schedule;
  const GemmProblem& problem = parameters.problem;
  RingCursor ring(shared.step_ring);
  schedule.for_each<Shape>(problem, [&](const GemmWork& work) {
    const int a_group = problem.a.group_stride != 0 ? work.group : 0;
    const int b_group = problem.b.group_stride != 0 ? work.group : 0;
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
      const int slot = ring.wait_until_empty();
      Barrier& arrival = ring.fill();
      const int depth = step * Shape::step_depth;
      load_halves(shared.b[slot], parameters.b, depth, work.first_column, b_group,
                  schedule.row_blocks > 1, schedule.rank_in_cluster(), arrival,
                  parameters.streams_b);
      load_halves(shared.a[slot], parameters.a, depth, work.first_row, a_group,
                  schedule.column_blocks > 1, schedule.rank_in_cluster(), arrival);
      arrival.arrive_expecting(Shape::ATile::bytes + Shape::BTile::bytes);
    }
  });
  gpu::let_next_kernel_start();
}

/// L2 stays coherent, so 64 KiB of b can be on their way while the previous kernel drains.
template <class Shape>
QK_DEVICE void prefetch_first_steps(const GemmParameters& parameters) {
  const GemmProblem& problem = parameters.problem;
  // That kernel may still be writing the groups' sizes.
  if (problem.has_group_offsets || problem.has_row_counts) return;
  parameters.schedule.for_each<Shape, true>(problem, [&](const GemmWork& work) {
    const int step = lane_index() / 2;
    if (step >= min(64 * 1024 / Shape::BTile::bytes, work.steps)) return;
    prefetch(parameters.b, {(work.first_step + step) * Shape::step_depth,
                            work.first_column + lane_index() % 2 * Shape::columns / 2,
                            problem.b.group_stride != 0 ? work.group : 0});
  });
}

/// Gathers one operand's scales, whatever their layout. Rows past the matrix repeat its last.
template <class Shape, bool is_a>
QK_DEVICE void load_step_scales(const GemmParameters& parameters, GemmShared<Shape>& shared) {
  const GemmProblem& problem = parameters.problem;
  const MatrixScales& scales = is_a ? problem.a_scales : problem.b_scales;
  constexpr int count = is_a ? Shape::rows : Shape::b_scale_count;
  constexpr int rows_apart = is_a || Shape::summing == Summing::fully_scaled ? 1
                             : Shape::halves_columns                         ? Shape::own_columns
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
  parameters.schedule.for_each<Shape>(problem, [&](const GemmWork& work) {
    const int first_row = is_a ? work.first_row : work.first_column;
    const int last_row = (is_a ? problem.m : problem.n) - 1;
    const float* from[ceil_div(count, warp_size)];
    for_each_share([&](int share, int index) {
      const int row = min(first_row + index * rows_apart, last_row);
      from[share] = scales.address(work.group, row, work.first_step);
    });
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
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
QK_DEVICE void load_factors(const GemmParameters& parameters, GemmShared<Shape>& shared) {
  const GemmProblem& problem = parameters.problem;
  RingCursor ring(shared.factor_ring);
  parameters.schedule.for_each<Shape>(problem, [&](const GemmWork& work) {
    const auto scale = [&](const MatrixScales& scales, int row) {
      return Shape::has_step_scales ? 1.0F : scales.at(work.group, row);
    };
    const auto bias = [&](int column) {
      return problem.out_type == DType::int32
                 ? __int_as_float(gpu::load_bias<std::int32_t>(problem, work.group, column))
                 : gpu::load_bias(problem, work.group, column);
    };
    ring.wait_until_empty();
#pragma unroll 2
    for (int index = lane_index(); index < Shape::columns; index += warp_size) {
      const int column = min(work.first_column + index, problem.n - 1);
      shared.factors.columns[index] = {scale(problem.b_scales, column), bias(column)};
    }
#pragma unroll 2
    for (int index = lane_index(); index < Shape::rows; index += warp_size) {
      const int row = min(work.first_row + index, problem.m - 1);
      shared.factors.row_scales[index] = scale(problem.a_scales, row);
    }
    ring.fill().arrive();
  });
}

template <class Shape>
QK_DEVICE void produce(const GemmParameters& parameters, GemmShared<Shape>& shared, int warp) {
  if (warp == 0) {
    if (is_elected()) load_steps(parameters, shared);
  } else if (warp == 1) {
    load_factors(parameters, shared);
  } else if constexpr (Shape::has_step_scales) {
    if (warp == 2) load_step_scales<Shape, true>(parameters, shared);
    if (warp == 3) load_step_scales<Shape, false>(parameters, shared);
  }
}

}  // namespace quantkernels::hopper
