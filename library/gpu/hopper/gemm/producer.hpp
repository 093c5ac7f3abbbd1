// The producer warpgroup. Its warps load the operands, store the results, load each k-block's
// scales, and load the epilogue's scales.
#pragma once

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/hopper/gemm/epilogue.hpp"
#include "gpu/hopper/gemm/loader.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Gathers one operand's scales, whatever their layout. Rows past the matrix repeat its last.
template <class Shape, bool is_a>
QK_DEVICE void load_block_scales(const Parameters& parameters, SharedStorage<Shape>& shared) {
  const GemmProblem& problem = parameters.problem;
  const MatrixScales& scales = is_a ? problem.a_scales : problem.b_scales;
  constexpr int count = is_a ? Shape::rows : Shape::b_scale_count;
  constexpr int rows_apart = Shape::accumulation == Accumulation::fully_scaled ? 1
                             : Shape::halves_columns                           ? Shape::own_columns
                                                                               : 0;
  const auto staged = [&](int stage) {
    return is_a ? shared.scales[stage].a : shared.scales[stage].b;
  };
  const auto for_each_owned = [](auto visit) {
    QK_UNROLL for (int first = 0; first < count; first += warp_size) {
      if (first + lane_index() < count) visit(first / warp_size, first + lane_index());
    }
  };
  Cursor cursor(shared.operand_pipeline);
  shared.queue.for_each([&](const Work work, int k_blocks) {
    if (lane_index() >= count) return;
    const int first_row = is_a ? work.first_row : work.first_column;
    const int last_row = (is_a ? problem.m : problem.n) - 1;
    const float* from[ceil_div(count, warp_size)];
    for_each_owned([&](int owned, int index) {
      const int row = first_row + (is_a ? BlockScales<Shape>::row_of(index) : index * rows_apart);
      from[owned] = scales.address(work.group, min(row, last_row), work.first_k_block);
    });
#pragma unroll 1
    for (int k_block = 0; k_block < k_blocks; ++k_block) {
      float* const to = staged(cursor.wait_until_empty());
      if (scales.data == nullptr) {
        for_each_owned([&](int, int index) { to[index] = 1; });
        cursor.fill().arrive();
      } else {
        for_each_owned([&](int owned, int index) {
          copy_word(to[index], from[owned]);
          from[owned] += scales.k_stride;
        });
        cursor.fill().arrive_after_words();
      }
    }
  });
}

template <class Shape>
QK_DEVICE void load_epilogue_scales(const GemmProblem& problem, const Work& work,
                                    SharedStorage<Shape>& shared,
                                    Cursor<Shape::epilogue_stages>& cursor) {
  const auto scale = [&](const MatrixScales& scales, int row) {
    return Shape::has_block_scales || scales.data == nullptr ? 1.0F
                                                             : *scales.address(work.group, row);
  };
  const auto bias = [&](int column) {
    return problem.out_type == DType::int32
               ? __int_as_float(load_bias<std::int32_t>(problem, work.group, column))
               : load_bias(problem, work.group, column);
  };
  EpilogueScales<Shape>& epilogue_scales = shared.epilogue_scales[cursor.wait_until_empty()];
#pragma unroll 4
  for (int index = lane_index(); index < Shape::columns; index += warp_size) {
    const int column = min(work.first_column + index, problem.n - 1);
    epilogue_scales.columns[index] = {scale(problem.b_scales, column), bias(column)};
  }
#pragma unroll 4
  for (int index = lane_index(); index < Shape::rows; index += warp_size) {
    const int row = min(work.first_row + index, problem.m - 1);
    epilogue_scales.row_scales[index] = scale(problem.a_scales, row);
  }
  cursor.fill().arrive();
}

template <class Shape>
QK_DEVICE void produce(const Parameters& parameters, SharedStorage<Shape>& shared, int warp) {
  if (warp == Shape::LoadThread::first) {
    if (is_elected()) OperandLoader<Shape>(parameters, shared).run();
    return;
  }
  wait_for_cluster();
  wait_for_previous_kernel();
  Cursor epilogue_scales(shared.epilogue_pipeline);
  if (warp == Shape::StoreWarp::first) {
    StagingSender<Shape> sender(parameters, shared);
    shared.queue.for_each([&](const Work work, int /*k_blocks*/) {
      if (Shape::has_block_scales)
        load_epilogue_scales(parameters.problem, work, shared, epilogue_scales);
      sender.send(work);
    });
  } else if constexpr (Shape::has_block_scales) {
    warp == Shape::AScaleWarp::first ? load_block_scales<Shape, true>(parameters, shared)
                                     : load_block_scales<Shape, false>(parameters, shared);
  } else if (warp == Shape::EpilogueWarp::first) {
    shared.queue.for_each([&](const Work work, int /*k_blocks*/) {
      load_epilogue_scales(parameters.problem, work, shared, epilogue_scales);
    });
  }
}

}  // namespace quantkernels::gpu::hopper::gemm
