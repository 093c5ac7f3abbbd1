// The portable GEMM kernel. A block takes one tile of out, and a wave a rectangle of it.
#pragma once

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/common/pdl.hpp"
#include "gpu/portable/gemm/host.hpp"
#include "gpu/portable/gemm/loops.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

/// Writes one row of a wave's MMA tiles to shared memory. A loop in place of the recursion would
/// index registers by a variable, and so spill them.
template <class Shape, int mma_row = 0>
QK_DEVICE void stage_mma_row(const typename Shape::AccTile& acc, int wanted,
                             typename Shape::Results& shared) {
  using AccTile = Shape::AccTile;
  using Layout = AccTile::Layout;
  if constexpr (mma_row + 1 < Shape::mma_rows) {
    if (mma_row != wanted) return stage_mma_row<Shape, mma_row + 1>(acc, wanted, shared);
  }
  constexpr int width = Layout::adjacent < 4 ? Layout::adjacent : 4;
  using Values = Vector<typename Shape::Sum, width>;
  QK_UNROLL for (int i = 0; i < Layout::rows; ++i) {
    auto* to = &shared.acc[Shape::wave_row() / Shape::mma_rows + AccTile::row(i)]
                          [Shape::wave_column() + AccTile::first_column()];
    QK_UNROLL for (int j = 0; j < AccTile::lane_columns; j += width) {
      Values values;
      QK_UNROLL for (int k = 0; k < width; ++k) values.at[k] =
          acc(mma_row * Layout::rows + i, j + k);
      *reinterpret_cast<Values*>(to + AccTile::column_offset(j)) = values;
    }
  }
  keep_instruction_order();  // Merging these stores would also index registers.
}

/// By way of shared memory, so that neighbouring threads write neighbouring elements.
template <class Shape>
QK_DEVICE void store_tile(const typename Shape::AccTile& acc, const GemmProblem& problem,
                          const WorkTile& tile) {
  using Sum = Shape::Sum;
  constexpr int width = 4;
  constexpr int row_vectors = Shape::columns / width;
  constexpr int height = Shape::Instruction::m;
  auto& shared = shared_memory<typename Shape::Shared>().results;
  const int column = thread_index() % row_vectors * width;
  const bool has_columns = column < tile.columns;

  shared_memory_barrier();
  if (thread_index() < tile.rows) {
    shared.row_scales[thread_index()] =
        load_row_scale(problem, tile.group, tile.first_row + thread_index());
  }
  const int first_column = tile.first_column + (has_columns ? column : 0);
  const auto column_scales = load_column_scales<width>(problem, tile.group, first_column);
  with_out_type<Sum>(problem, [&]<class Out>(Out) {
    const OutColumns<Out, width> out(problem, tile.split * problem.groups + tile.group,
                                     first_column, column_scales);
#pragma unroll 1
    for (int mma_row = 0; mma_row < Shape::mma_rows && mma_row * height < tile.rows; ++mma_row) {
      stage_mma_row<Shape>(acc, mma_row, shared);
      shared_memory_barrier();
#pragma unroll 1
      for (int place = thread_index() / row_vectors; place < Shape::rows / Shape::mma_rows;
           place += Shape::threads / row_vectors) {
        const int row = place / height * Shape::wave_rows + mma_row * height + place % height;
        if (!has_columns || row >= tile.rows) break;
        out.store(tile.first_row + row, shared.row_scales[row],
                  Vector(*reinterpret_cast<const Vector<Sum, width>*>(&shared.acc[place][column])));
      }
      shared_memory_barrier();
    }
  });
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::least_occupancy)
    gemm_kernel(const Parameters<typename Shape::Schedule> parameters) {
  const GemmProblem& problem = parameters.problem;
  pdl_release_and_wait();
  const WorkTile tile = parameters.schedule.template tile</*takes_k_offsets=*/true>(
      problem, parameters.first_block + block_index());
  if (tile.rows <= 0) return;

  BlockInputs<Shape> inputs(problem, tile);
  WaveAccumulator<Shape> acc;
  if (inputs.k > 0 && PipelinedLoop<Shape>::takes(inputs)) {
    PipelinedLoop<Shape>(inputs).run(acc);
  } else {
    run_general_loop(inputs, Shape::promotes ? problem.scale_block_k() : gemm_scale_block, acc);
  }
  store_tile<Shape>(acc.total(), problem, tile);
}

}  // namespace quantkernels::gpu::portable::gemm
