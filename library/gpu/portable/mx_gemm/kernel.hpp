// The MX GEMM kernel. Codes and scales reach the matrix instruction as they are stored.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/common/pdl.hpp"
#include "gpu/portable/gemm/kernel.hpp"
#include "gpu/portable/mixed_gemm/panels.hpp"
#include "gpu/portable/mx_gemm/scale_copy.hpp"
#include "gpu/portable/mx_gemm/shape.hpp"

namespace quantkernels::gpu::portable::mx_gemm {

/// One step of a wave's rows of an operand.
template <class Instruction, class Fragment, int count, class Operand>
QK_DEVICE void load_fragments(Fragment (&fragments)[count], const Operand& operand, int first_row,
                              int step) {
  constexpr int step_scales = Instruction::k / Instruction::scale_k;
  QK_UNROLL for (int i = 0; i < count; ++i) {
    const int top = first_row + i * Instruction::m;
    fragments[i] = Fragment::load(
        lane_index<Instruction>(),
        [&](int row, int chunk) {
          return operand.codes.at(top, row, step * Fragment::row_chunks + chunk);
        },
        [&](int row, int block) { return operand.scales[top + row][step * step_scales + block]; });
  }
}

template <class Shape, class AccTile>
QK_DEVICE void multiply(AccTile& acc, const typename Shape::Stage& stage) {
  using Instruction = Shape::Instruction;
  typename Instruction::A a[Shape::steps][AccTile::down];
  typename Instruction::B b[Shape::steps][AccTile::across];
  QK_UNROLL for (int step = 0; step < Shape::steps; ++step) {
    load_fragments<Instruction>(b[step], stage.b, Shape::wave_column(), step);
    load_fragments<Instruction>(a[step], stage.a, Shape::wave_row(), step);
  }
  keep_instruction_order();
  QK_UNROLL for (int step = 0; step < Shape::steps; ++step) {
    QK_UNROLL for (int i = 0; i < AccTile::down; ++i) {
      QK_UNROLL for (int j = 0; j < AccTile::across; ++j) {
        Instruction::mma(acc.parts[i][j], a[step][i], b[step][j]);
      }
    }
  }
}

/// While one k-block is multiplied, the next is in the other stage, and a third is in flight.
template <template <class, int> class Copy, class Shape>
QK_DEVICE void run_main_loop(typename Shape::AccTile& acc, const GemmProblem& problem,
                             const WorkTile& tile, const mixed_gemm::Panels<Shape>& panels) {
  auto& pipeline = shared_memory<typename Shape::Shared>().pipeline;
  Copy<typename Shape::BTile, Shape::threads> b(panels.b);
  Copy<typename Shape::ATile, Shape::threads> a(panels.a);
  ScaleCopy<Shape, Shape::columns> b_scales(problem.b_scales, tile, tile.first_column,
                                            tile.columns);
  ScaleCopy<Shape, Shape::rows, true> a_scales(problem.a_scales, tile, tile.first_row, tile.rows);
  const auto fill = [&](typename Shape::Stage& stage) QK_INLINED {
    b.fill(stage.b.codes);
    a.fill(stage.a.codes);
    b_scales.fill(stage.b.scales);
    a_scales.fill(stage.a.scales);  // Last, as the waits cannot count loads behind its branch.
  };

  fill(pipeline[0]);
  const unsigned k_blocks = ceil_div(panels.a.k, Shape::block_k);
#pragma unroll 1
  for (unsigned k_block = 0; k_block < k_blocks; ++k_block) {
    shared_memory_barrier();
    fill(pipeline[(k_block + 1) % 2]);
    multiply<Shape>(acc, pipeline[k_block % 2]);
  }
}

template <class Shape, class AccTile>
QK_DEVICE void apply_other_scales(AccTile& acc, const GemmProblem& problem, const WorkTile& tile) {
  const auto scale_of = [&](const MatrixScales& scales, int row) {
    if (scales.data == nullptr || instruction_applies(scales)) return 1.0F;
    return load_scale(scales.data, scales.index(tile.group, row), scales.type);
  };
  const float tensor_scale = scale_of(problem.b_tensor_scales, 0);
  QK_UNROLL for (int i = 0; i < AccTile::lane_rows; ++i) {
    const int row = std::min(Shape::wave_row() + AccTile::row(i), tile.rows - 1);
    const float row_scale = scale_of(problem.a_scales, tile.first_row + row);
    QK_UNROLL for (int j = 0; j < AccTile::lane_columns; ++j) {
      acc(i, j) = acc(i, j) * tensor_scale * row_scale;
    }
  }
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::least_occupancy)
    mx_gemm_kernel(const gemm::Parameters<typename Shape::Schedule> parameters) {
  const GemmProblem& problem = parameters.problem;
  pdl_release_and_wait();
  const WorkTile tile = parameters.schedule.tile(problem, parameters.first_block + block_index());
  if (tile.rows <= 0) return;

  typename Shape::AccTile acc;
  if (problem.k > 0) {
    const mixed_gemm::Panels<Shape> panels(problem, tile);
    if (panels.have_whole_chunks()) {
      run_main_loop<gemm::ChunkCopy>(acc, problem, tile, panels);
    } else {
      run_main_loop<mixed_gemm::ElementCopy>(acc, problem, tile, panels);
    }
    apply_other_scales<Shape>(acc, problem, tile);
  }
  gemm::store_tile<Shape>(acc, problem, tile);
}

}  // namespace quantkernels::gpu::portable::mx_gemm
