// The portable GEMM's two main loops. They issue the same MMAs in the same order.
#pragma once

#include "base/integers.hpp"
#include "gpu/arch/window.hpp"
#include "gpu/portable/gemm/accumulator.hpp"
#include "gpu/portable/gemm/copy.hpp"
#include "gpu/portable/gemm/gather.hpp"

namespace quantkernels::gpu::portable::gemm {

/// What one block reads.
template <class Shape>
struct BlockInputs {
  QK_DEVICE BlockInputs(const GemmProblem& problem, const WorkTile& tile)
      : first(tile.k_begin),
        k(tile.k_end - tile.k_begin),
        a(decltype(a)::of(problem.a, problem.a_type, tile.group, tile.first_row, tile.rows)
              .part(first, k)),
        b(decltype(b)::of(problem.b, problem.b_type, tile.group, tile.first_column, tile.columns)
              .part(first, k)),
        a_scales(problem.a_scales, problem.scale_mode, tile.group, tile.first_row, tile.rows,
                 ScaleExchange<Shape>::own_row()),
        b_scales(problem.b_scales, problem.scale_mode, tile.group, tile.first_column, tile.columns,
                 ScaleExchange<Shape>::own_column()) {
    // Given `k > 0` instead, clang spills on gfx1100.
    if (Shape::promotes && k_blocks() > 0) start_scales(0);
  }

  QK_DEVICE int k_blocks() const { return ceil_div(k, Shape::block_k); }
  QK_DEVICE bool has_usual_scales() const { return a_scales.are_usual() && b_scales.are_usual(); }

  /// For the part of K that begins `done` after the block's first.
  QK_DEVICE void start_scales(int done) {
    a_scales.start(first + done);
    b_scales.start(first + done);
  }

  QK_DEVICE void start_usual_scales(int k_block) {
    if (k_block >= k_blocks()) return;
    a_scales.start_usual(first + k_block * Shape::block_k);
    b_scales.start_usual(first + k_block * Shape::block_k);
  }

  QK_DEVICE void finish_scales(int parity) {
    scales.write(parity, a_scales.finish(), b_scales.finish());
  }

  /// Whether a block of scales ends just before this k-block.
  QK_DEVICE static bool begins_scale_block(int k_block) {
    return k_block % (gemm_scale_block / Shape::block_k) == 0;
  }

  int first;
  int k;
  OperandPanel<typename Shape::ATile::Input> a;
  OperandPanel<typename Shape::BTile::Input> b;
  ScaleCopy a_scales;
  ScaleCopy b_scales;
  ScaleExchange<Shape> scales;
};

/// For operands whose rows are made of whole, aligned chunks, and whose scales are the usual ones.
///
/// The MMAs run one slice behind the loads from shared memory, starting on a slice of zeros. So a
/// k-block's first MMAs need nothing from its stage, and hide the barrier. Each beat handles one
/// MMA row of one slice: it multiplies, reloads those registers, and starts to copy a few chunks of
/// a later k-block.
template <class Shape>
class PipelinedLoop {
  using Stage = Shape::Stage;
  using Wave = WaveAccumulator<Shape>;

 public:
  QK_DEVICE static bool takes(const BlockInputs<Shape>& inputs) {
    return Shape::ACopy::takes(inputs.a) && Shape::BCopy::takes(inputs.b) &&
           (!Shape::promotes || inputs.has_usual_scales());
  }

  QK_DEVICE explicit PipelinedLoop(BlockInputs<Shape>& inputs)
      : inputs_(inputs), b_copy_(inputs.b), a_copy_(inputs.a) {}

  QK_DEVICE void run(Wave& acc) {
    if constexpr (Shape::promotes) inputs_.scales.write(1, 0, 0);  // For the slice of zeros
#pragma unroll 1
    for (int stage = 0; stage < Shape::stages - 1; ++stage) {
      b_copy_.fill(shared().pipeline[stage].b);
      a_copy_.fill(shared().pipeline[stage].a);
      close_copy_group();
    }

    const int k_blocks = inputs_.k_blocks();
    int full = 0;
    int free = Shape::stages - 1;
#pragma unroll 1
    for (int k_block = 0; k_block < k_blocks; ++k_block) {
      run_k_block(acc, k_block, shared().pipeline[full], shared().pipeline[free]);
      free = full;
      full = full + 1 == Shape::stages ? 0 : full + 1;
    }

    acc.multiply(a_, b_);
    wait_for_copy_groups<0>();  // Those past the end write zeros.
    if constexpr (Shape::promotes) {
      shared_memory_barrier();
      acc.promote(scales_before(k_blocks));
    }
  }

 private:
  /// A single stage is written during the k-block's first beats, and is whole after this one.
  static constexpr int whole_beat = Shape::stages == 1 ? (Shape::mma_rows - 1) * 3 / 4 : 0;
  static constexpr int filling_beats =
      Shape::stages == 1 ? whole_beat + 1 : ceil_div(Shape::slices * Shape::mma_rows * 3, 4);

  QK_DEVICE static auto& shared() { return shared_memory<typename Shape::Shared>().operands; }

  QK_DEVICE Wave::BlockScales scales_before(unsigned k_block) const {
    return typename Wave::BlockScales(inputs_.scales, (k_block + 1) % 2);
  }

  QK_DEVICE void run_k_block(Wave& acc, int k_block, const Stage& full, Stage& free) {
    typename Wave::BlockScales scales;
    QK_UNROLL for (int slice = 0; slice < Shape::slices; ++slice) {
      typename Wave::B next_b;
      QK_UNROLL for (int mma_row = 0; mma_row < Shape::mma_rows; ++mma_row) {
        const int beat = slice * Shape::mma_rows + mma_row;
        if (Shape::reloads_b_in_place && mma_row == Shape::mma_rows - 1) {
          multiply_and_reload_b(acc, full, mma_row);
        } else {
          acc.multiply(a_, b_, mma_row);
        }
        keep_instruction_order();

        if (beat == 0) begin_k_block(k_block, scales);
        if (Shape::stages == 1) fill_some(free, beat);
        if (Shape::stages == 1 && beat == whole_beat) shared_memory_barrier();
        load_slices(full, slice, mma_row, next_b);
        if (Shape::stages > 1) fill_some(free, beat);
        keep_instruction_order();

        if constexpr (Shape::promotes_each_k_block) {
          if (slice == 0) acc.promote(scales, mma_row);
        }
      }
      if constexpr (!Shape::reloads_b_in_place) b_ = next_b;
      if constexpr (Shape::promotes && !Shape::promotes_each_k_block) {
        if (slice == 0 && inputs_.begins_scale_block(k_block)) acc.promote(scales_before(k_block));
      }
      // Its branches stop nvcc from deferring the promotion, which would cost registers.
      if (has_async_copy && Shape::promotes && slice == 0) inputs_.start_usual_scales(k_block + 1);
    }
    close_copy_group();
  }

  /// After this, every wave is done with the last k-block's stage. `scales` become that k-block's.
  QK_DEVICE void begin_k_block(int k_block, typename Wave::BlockScales& scales) {
    wait_for_copy_groups<(Shape::stages > 2 ? Shape::stages - 2 : 0)>();
    shared_memory_barrier();
    if constexpr (Shape::promotes) {
      if constexpr (Shape::promotes_each_k_block) scales = scales_before(k_block);
      inputs_.finish_scales(k_block % 2);
      if constexpr (!has_async_copy) inputs_.start_usual_scales(k_block + 1);
    }
  }

  QK_DEVICE void multiply_and_reload_b(Wave& acc, const Stage& stage, int mma_row) {
    QK_UNROLL for (int across = 0; across < Shape::AccTile::across; ++across) {
      QK_UNROLL for (int part = 0; part < Shape::ASlice::parts; ++part)
          acc.multiply(a_, b_, mma_row, across, part);
      keep_instruction_order();
      b_.load(stage.b, Shape::wave_column(), 0, across);
    }
  }

  /// Loads each fragment as soon as its stage is complete and its registers are free.
  QK_DEVICE void load_slices(const Stage& stage, int slice, int mma_row, typename Wave::B& next_b) {
    const int first = slice == 0 ? whole_beat : 0;
    if (!Shape::reloads_b_in_place &&
        mma_row == (Shape::double_buffers_b ? first : Shape::mma_rows - 1)) {
      next_b.load(stage.b, Shape::wave_column(), slice);
    }
    QK_UNROLL for (int done = 0; done < Shape::mma_rows; ++done) {
      if (mma_row == (done > first ? done : first))
        a_.load(stage.a, Shape::wave_row(), slice, done);
    }
  }

  QK_DEVICE void fill_some(Stage& stage, int beat) {
    if constexpr (has_async_copy) {
      // NVIDIA's wait for a load also waits for later ones, so an operand's passes go together.
      if (beat == 0) b_copy_.fill(stage.b);
      if (beat == (Shape::stages > 2 ? filling_beats / 2 : 0)) a_copy_.fill(stage.a);
    } else {
      constexpr int b_passes = Shape::BCopy::passes;
      constexpr int passes = b_passes + Shape::ACopy::passes;
      QK_UNROLL for (int pass = 0; pass < passes; ++pass) {
        if (pass * filling_beats / passes != beat) continue;
        if (pass < b_passes) {
          b_copy_.fill(stage.b, pass, 1);
        } else {
          a_copy_.fill(stage.a, pass - b_passes, 1);
        }
      }
    }
  }

  BlockInputs<Shape>& inputs_;
  Shape::BCopy b_copy_;
  Shape::ACopy a_copy_;
  Wave::A a_;
  Wave::B b_;
};

/// For any operands and scales. Only other blocks hide its loads. Where the scales change within a
/// k-block, each step takes `scale_k`, and zeros fill the rest of its last slice.
template <class Shape>
QK_DEVICE void run_general_loop(BlockInputs<Shape>& inputs, int scale_k,
                                WaveAccumulator<Shape>& acc) {
  using Wave = WaveAccumulator<Shape>;
  auto& shared = shared_memory<typename Shape::Shared>().operands;
  typename Shape::Stage& stage = shared.pipeline[0];
  const int step = scale_k < Shape::block_k ? scale_k : Shape::block_k;
#pragma unroll 1
  for (int first = 0; first < inputs.k; first += step) {
    const bool is_last = inputs.k - first <= step;
    const int k = is_last ? inputs.k - first : step;
    shared_memory_barrier();
    Gather<typename Shape::ATile, Shape::threads>::fill(stage.a, inputs.a.part(first, k));
    Gather<typename Shape::BTile, Shape::threads>::fill(stage.b, inputs.b.part(first, k));
    if constexpr (Shape::promotes) {
      inputs.finish_scales(0);
      if (!is_last) inputs.start_scales(first + step);
    }
    close_copy_group();
    wait_for_copy_groups<0>();
    shared_memory_barrier();

#pragma unroll 1
    for (int slice = 0; slice * (Shape::block_k / Shape::slices) < step; ++slice) {
      typename Wave::A a;
      typename Wave::B b;
      b.load(stage.b, Shape::wave_column(), slice);
      a.load(stage.a, Shape::wave_row(), slice);
      acc.multiply(a, b);
    }
    if constexpr (Shape::promotes) {
      if (is_last || ((first + step) & (scale_k - 1)) == 0) {
        acc.promote(typename Wave::BlockScales(inputs.scales, 0));
      }
    }
  }
}

}  // namespace quantkernels::gpu::portable::gemm
