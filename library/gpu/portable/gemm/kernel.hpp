// The portable GEMM kernel. A block takes one tile of out, and a wave a rectangle of it.
#pragma once

#include <cstdint>

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/portable/gemm/loops.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

template <class Schedule>
struct GemmParameters {
  /// With a split of K, its out is the workspace, and has G matrices for each split.
  GemmProblem problem;
  Schedule schedule;
  std::int64_t first_block;  ///< This launch's.
};

/// Writes one strip of a wave's sums to shared memory. A loop in place of the recursion would
/// become an index, which registers cannot have.
template <class Shape, int strip = 0>
QK_DEVICE void share_strip(const typename Shape::Sums& sums, int wanted,
                           typename Shape::Results& shared) {
  using Sums = Shape::Sums;
  using Layout = Sums::Layout;
  if constexpr (strip + 1 < Shape::strips) {
    if (strip != wanted) return share_strip<Shape, strip + 1>(sums, wanted, shared);
  }
  constexpr int run = Layout::run < 4 ? Layout::run : 4;
  using Values = Vector<typename Shape::Sum, run>;
  QK_UNROLL for (int i = 0; i < Layout::rows; ++i) {
    auto* to = &shared.sums[Shape::wave_row() / Shape::strips + Sums::row(i)]
                           [Shape::wave_column() + Sums::first_column()];
    QK_UNROLL for (int j = 0; j < Sums::lane_columns; j += run) {
      Values values;
      QK_UNROLL for (int k = 0; k < run; ++k) values.at[k] = sums(strip * Layout::rows + i, j + k);
      *reinterpret_cast<Values*>(to + Sums::column_offset(j)) = values;
    }
  }
  keep_instruction_order();  // Nor may the strips' stores be merged into one with an index.
}

/// By way of shared memory, so that neighbouring threads write neighbouring elements.
template <class Shape>
QK_DEVICE void store_sums(const typename Shape::Sums& sums, const GemmProblem& problem,
                          const GemmTile& tile) {
  using Sum = Shape::Sum;
  constexpr int run = 4;
  constexpr int row_runs = Shape::columns / run;
  constexpr int height = Shape::Instruction::m;
  auto& shared = shared_memory<typename Shape::Shared>().results;
  const int column = thread_index() % row_runs * run;
  const bool has_columns = column < tile.columns;

  shared_memory_barrier();
  if (thread_index() < tile.rows) {
    shared.row_scales[thread_index()] =
        load_row_scale(problem, tile.group, tile.first_row + thread_index());
  }
  with_out_type<Sum>(problem, [&]<class Out>(Out) {
    const OutColumns<Out, run> out(problem, tile.split * problem.groups + tile.group,
                                   tile.first_column + (has_columns ? column : 0));
#pragma unroll 1
    for (int strip = 0; strip < Shape::strips && strip * height < tile.rows; ++strip) {
      share_strip<Shape>(sums, strip, shared);
      shared_memory_barrier();
#pragma unroll 1
      for (int place = thread_index() / row_runs; place < Shape::rows / Shape::strips;
           place += Shape::threads / row_runs) {
        const int row = place / height * Shape::wave_rows + strip * height + place % height;
        if (!has_columns || row >= tile.rows) break;
        out.store(tile.first_row + row, shared.row_scales[row],
                  Vector(*reinterpret_cast<const Vector<Sum, run>*>(&shared.sums[place][column])));
      }
      shared_memory_barrier();
    }
  });
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::least_occupancy)
    gemm_kernel(const GemmParameters<typename Shape::Schedule> parameters) {
  const GemmProblem& problem = parameters.problem;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const GemmTile tile = parameters.schedule.tile(problem, parameters.first_block + block_index());
  if (tile.rows <= 0) return;

  BlockInputs<Shape> inputs(problem, tile);
  WaveSums<Shape> sums;
  if (inputs.depth > 0 && PipelinedLoop<Shape>::takes(inputs)) {
    PipelinedLoop<Shape>(inputs).run(sums);
  } else {
    run_general_loop(inputs, sums);
  }
  store_sums<Shape>(sums.total(), problem, tile);
}

}  // namespace quantkernels::gpu::portable::gemm
