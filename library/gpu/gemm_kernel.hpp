// The portable GEMM kernel. A block takes one tile of out, and a wave a rectangle of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/gemm_copy.hpp"
#include "gpu/gemm_epilogue.hpp"
#include "gpu/gemm_schedule.hpp"
#include "gpu/shared_tile.hpp"
#include "gpu/wave_tile.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu {

/// What a kernel's code depends on. Many instances have the same.
///
/// With `in_blocks`, each 128 of K is summed apart, scaled and added in fp32. That serves scales
/// which change along K, and keeps the error of a long sum from growing.
template <class Target, class AInput, class BInput, class InstructionType, bool sums_in_blocks,
          int tile_rows, int tile_columns, int tile_depth, int waves_down, int waves_across,
          int stage_count>
struct GemmShape {
  using Instruction = InstructionType;
  using Element = Instruction::Element;
  static constexpr bool in_blocks = sums_in_blocks;
  using Sum = std::conditional_t<in_blocks, float, SumOf<Element>>;
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
  static constexpr int depth = tile_depth;
  static constexpr int stages = stage_count;
  static constexpr int wave_rows = rows / waves_down;
  static constexpr int wave_columns = columns / waves_across;
  static constexpr int threads = waves_down * waves_across * Instruction::wave_size;

  using Products = WaveTile<Instruction, wave_rows, wave_columns>;
  using Sums = WaveTile<Instruction, wave_rows, wave_columns, Sum>;
  using ACopy = OperandCopy<AInput, SharedTile<Element, rows, depth>, threads>;
  using BCopy = OperandCopy<BInput, SharedTile<Element, columns, depth>, threads>;
  using Schedule = GemmSchedule<rows, columns>;

  struct Stage {
    SharedTile<Element, rows, depth> a;
    SharedTile<Element, columns, depth> b;
    float a_scales[rows];
    float b_scales[columns];
  };

  struct Results {
    SharedTile<Sum, wave_rows, columns> sums;
    float row_scales[rows];
  };

  union Shared {
    Stage ring[stages];
    Results results;
  };

  /// A thread's, roughly: sums, operands, and the addresses and chunks of the copies.
  static constexpr int registers =
      (sizeof(Sums) + (in_blocks ? sizeof(Products) : 0) +
       Products::down * sizeof(typename Instruction::A) + sizeof(typename Instruction::B)) /
          4 +
      96;
  /// How many fit in a multiprocessor, which has 65,536 registers and keeps 1 KiB for each block.
  static constexpr int resident_blocks =
      std::max(1, std::min<int>(65536 / (registers * threads),
                                (Target::shared_bytes + 1024) / (sizeof(Shared) + 1024)));

  static_assert(Instruction::wave_size == Target::wave_size);
  static_assert(sizeof(Shared) <= Target::shared_bytes, "the tiles must fit in shared memory");
  static_assert(stages >= 2, "one stage loads while another is in use");
  static_assert(gemm_scale_block % depth == 0, "a step along K has one scale for each row");
  static_assert(rows <= threads && columns <= threads, "a thread copies one scale of each operand");

  QK_DEVICE static int wave_row() {
    return thread_index() / Instruction::wave_size / waves_across * wave_rows;
  }
  QK_DEVICE static int wave_column() {
    return thread_index() / Instruction::wave_size % waves_across * wave_columns;
  }
};

template <class Schedule>
struct GemmParameters {
  /// With a split of K, its out is the workspace, and has G matrices for each split.
  GemmProblem problem;
  Schedule schedule;
  std::int64_t first_block;  ///< This launch's.
};

/// Everything that one step along K needs from global memory.
template <class Shape>
class StageCopy {
 public:
  QK_DEVICE StageCopy(const GemmProblem& problem, const GemmTile& tile)
      : a_(problem.a, problem.a_type, tile.group, tile.first_row, tile.rows),
        b_(problem.b, problem.b_type, tile.group, tile.first_column, tile.columns),
        a_scales_(problem.a_scales, problem.scale_mode, tile.group, tile.first_row, tile.rows),
        b_scales_(problem.b_scales, problem.scale_mode, tile.group, tile.first_column,
                  tile.columns) {}

  QK_DEVICE void start(typename Shape::Stage& stage, int first, int end) {
    b_.start(stage.b, first, end);
    a_.start(stage.a, first, end);
    if constexpr (Shape::in_blocks) {
      a_scales_.start(first);
      b_scales_.start(first);
    }
  }

  QK_DEVICE void finish(typename Shape::Stage& stage) const {
    b_.finish(stage.b);
    a_.finish(stage.a);
    if constexpr (Shape::in_blocks) {
      a_scales_.finish(stage.a_scales);
      b_scales_.finish(stage.b_scales);
    }
  }

 private:
  Shape::ACopy a_;
  Shape::BCopy b_;
  ScaleCopy<Shape::rows> a_scales_;
  ScaleCopy<Shape::columns> b_scales_;
};

/// A wave's part of the tile, summed over the steps so far.
template <class Shape>
class RunningSums {
  using Sums = Shape::Sums;

 public:
  QK_DEVICE void add(const typename Shape::Stage& stage, bool ends_block) {
    if constexpr (Shape::in_blocks) {
      add_product(block_, stage.a, Shape::wave_row(), stage.b, Shape::wave_column());
      if (ends_block) add_block(stage);
    } else {
      add_product(total_, stage.a, Shape::wave_row(), stage.b, Shape::wave_column());
    }
  }

  QK_DEVICE const Sums& total() const { return total_; }

 private:
  QK_DEVICE void add_block(const typename Shape::Stage& stage) {
    const float* b_scales = &stage.b_scales[Shape::wave_column() + Sums::first_column()];
    QK_UNROLL for (int i = 0; i < Sums::lane_rows; ++i) {
      const float a_scale = stage.a_scales[Shape::wave_row() + Sums::row(i)];
      QK_UNROLL for (int j = 0; j < Sums::lane_columns; ++j) {
        const float scale = a_scale * b_scales[Sums::column_offset(j)];
        total_(i, j) = __builtin_fmaf(static_cast<float>(block_(i, j)), scale, total_(i, j));
        block_(i, j) = 0;
      }
    }
  }

  Sums total_;
  Shape::Products block_;
};

/// By way of shared memory, so that neighbouring threads write neighbouring elements.
template <class Shape>
QK_DEVICE void store_sums(const typename Shape::Sums& sums, typename Shape::Results& shared,
                          const GemmProblem& problem, const GemmTile& tile) {
  using Sum = Shape::Sum;
  constexpr int run = 4;
  constexpr int row_runs = Shape::columns / run;
  const int column = thread_index() % row_runs * run;
  const int out_group = tile.split * problem.groups + tile.group;

  block_barrier();
  if (thread_index() < tile.rows) {
    shared.row_scales[thread_index()] =
        load_row_scale(problem, tile.group, tile.first_row + thread_index());
  }
#pragma unroll 1
  for (int first = 0; first < tile.rows; first += Shape::wave_rows) {
    if (Shape::wave_row() == first) {
      sums.store(&shared.sums.at[0][Shape::wave_column()], decltype(shared.sums)::pitch);
    }
    block_barrier();
    const int rows = tile.rows - first < Shape::wave_rows ? tile.rows - first : Shape::wave_rows;
    if (column < tile.columns) {
      with_out_type<Sum>(problem, [&]<class Out>(Out) {
        const OutColumns<Out, run> out(problem, out_group, tile.first_column + column);
#pragma unroll 1
        for (int row = thread_index() / row_runs; row < rows; row += Shape::threads / row_runs) {
          out.store(tile.first_row + first + row, shared.row_scales[first + row],
                    Run(*reinterpret_cast<const Run<Sum, run>*>(&shared.sums.at[row][column])));
        }
      });
    }
    block_barrier();
  }
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::resident_blocks)
    gemm_kernel(const GemmParameters<typename Shape::Schedule> parameters) {
  constexpr int lead = Shape::stages - 1;
  const GemmProblem& problem = parameters.problem;
  auto& shared = shared_memory<typename Shape::Shared>();

  let_next_kernel_start();
  wait_for_previous_kernel();
  const GemmTile tile = parameters.schedule.tile(problem, parameters.first_block + block_index());
  if (tile.rows <= 0) return;

  const int steps = ceil_div(tile.depth_end - tile.depth_begin, Shape::depth);
  StageCopy<Shape> copy(problem, tile);
  RunningSums<Shape> sums;

  // Loads run `lead` steps ahead of the products, into the stage that the last step used.
#pragma unroll 1
  for (int loaded = 0; loaded < steps + lead; ++loaded) {
    const int step = loaded - lead;
    auto& free_stage = shared.ring[loaded % Shape::stages];
    wait_for_copy_groups<lead - 1>();
    block_barrier();

    if (loaded < steps) {
      copy.start(free_stage, tile.depth_begin + loaded * Shape::depth, tile.depth_end);
    }
    close_copy_group();
    if (step >= 0) {
      const bool ends_block =
          (step + 1) * Shape::depth % gemm_scale_block == 0 || step + 1 == steps;
      sums.add(shared.ring[step % Shape::stages], ends_block);
    }
    if (loaded < steps) copy.finish(free_stage);
  }

  store_sums<Shape>(sums.total(), shared.results, problem, tile);
}

}  // namespace quantkernels::gpu
