// The portable GEMM's two loops along K. They add the same products in the same order.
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
  QK_DEVICE BlockInputs(const GemmProblem& problem, const GemmTile& tile)
      : first(tile.depth_begin),
        depth(tile.depth_end - tile.depth_begin),
        a(decltype(a)::of(problem.a, problem.a_type, tile.group, tile.first_row, tile.rows)
              .part(first, depth)),
        b(decltype(b)::of(problem.b, problem.b_type, tile.group, tile.first_column, tile.columns)
              .part(first, depth)),
        a_scales(problem.a_scales, problem.scale_mode, tile.group, tile.first_row, tile.rows),
        b_scales(problem.b_scales, problem.scale_mode, tile.group, tile.first_column,
                 tile.columns) {
    if constexpr (Shape::in_blocks) start_scales(0);
  }

  QK_DEVICE int steps() const { return ceil_div(depth, Shape::depth); }

  QK_DEVICE void start_scales(int step) {
    if (step >= steps()) return;
    a_scales.start(first + step * Shape::depth);
    b_scales.start(first + step * Shape::depth);
  }

  QK_DEVICE void finish_scales(typename Shape::Scales& scales) const {
    a_scales.finish(scales.a);
    b_scales.finish(scales.b);
  }

  /// Whether a block of scales ends just before this step.
  QK_DEVICE static bool begins_block(int step) {
    return step % (gemm_scale_block / Shape::depth) == 0;
  }

  int first;
  int depth;
  OperandPanel<typename Shape::ATile::Input> a;
  OperandPanel<typename Shape::BTile::Input> b;
  ScaleCopy<Shape::rows> a_scales;
  ScaleCopy<Shape::columns> b_scales;
};

/// For operands whose rows are made of whole, aligned chunks.
///
/// The products run one slice behind the loads from shared memory, and begin with a slice of zeros.
/// So a step's first products need nothing from its stage, and cover the barrier. The step goes in
/// beats, of one strip and slice each: the strip is multiplied, its registers are loaded again, and
/// a few chunks of a later step start on their way.
template <class Shape>
class PipelinedLoop {
  using Stage = Shape::Stage;
  using Wave = WaveSums<Shape>;

 public:
  QK_DEVICE static bool takes(const BlockInputs<Shape>& inputs) {
    return Shape::ACopy::takes(inputs.a) && Shape::BCopy::takes(inputs.b);
  }

  QK_DEVICE explicit PipelinedLoop(BlockInputs<Shape>& inputs)
      : inputs_(inputs), b_copy_(inputs.b), a_copy_(inputs.a) {}

  QK_DEVICE void run(Wave& sums) {
    if constexpr (Shape::in_blocks) {
      typename Shape::Scales& of_zeros = shared().scales[1];
      if (thread_index() < Shape::rows) of_zeros.a[thread_index()] = 0;
      if (thread_index() < Shape::columns) of_zeros.b[thread_index()] = 0;
    }
#pragma unroll 1
    for (int stage = 0; stage < Shape::stages - 1; ++stage) {
      b_copy_.fill(shared().ring[stage].b);
      a_copy_.fill(shared().ring[stage].a);
      close_copy_group();
    }

    const int steps = inputs_.steps();
    int full = 0;
    int free = Shape::stages - 1;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      run_step(sums, step, shared().ring[full], shared().ring[free]);
      free = full;
      full = full + 1 == Shape::stages ? 0 : full + 1;
    }

    sums.multiply(a_, b_);
    wait_for_copy_groups<0>();  // Those past the end write zeros.
    if constexpr (Shape::in_blocks) {
      shared_memory_barrier();
      sums.end_block(scales_before(steps));
    }
  }

 private:
  /// A single stage is written during the step's first beats, and is whole after this one.
  static constexpr int whole_beat = Shape::stages == 1 ? (Shape::strips - 1) * 3 / 4 : 0;
  static constexpr int filling_beats =
      Shape::stages == 1 ? whole_beat + 1 : ceil_div(Shape::slices * Shape::strips * 3, 4);

  QK_DEVICE static auto& shared() { return shared_memory<typename Shape::Shared>().operands; }

  QK_DEVICE static Wave::BlockScales scales_before(unsigned step) {
    return typename Wave::BlockScales(shared().scales[(step + 1) % 2]);
  }

  QK_DEVICE void run_step(Wave& sums, int step, const Stage& full, Stage& free) {
    typename Wave::BlockScales scales;
    QK_UNROLL for (int slice = 0; slice < Shape::slices; ++slice) {
      typename Wave::B next_b;
      QK_UNROLL for (int strip = 0; strip < Shape::strips; ++strip) {
        const int beat = slice * Shape::strips + strip;
        sums.multiply(a_, b_, strip);
        keep_instruction_order();

        if (beat == 0) begin_step(step, scales);
        if (Shape::stages == 1) fill_some(free, beat);
        if (Shape::stages == 1 && beat == whole_beat) shared_memory_barrier();
        load_slices(full, slice, strip, next_b);
        if (Shape::stages > 1) fill_some(free, beat);
        keep_instruction_order();

        if constexpr (Shape::is_step_a_block) {
          if (slice == 0) sums.end_block(scales, strip);
        }
      }
      b_ = next_b;
      if constexpr (Shape::in_blocks && !Shape::is_step_a_block) {
        if (slice == 0 && inputs_.begins_block(step)) sums.end_block(scales_before(step));
      }
      // Its branches stop NVIDIA's compiler from putting off the scaling, which takes more
      // registers.
      if (has_async_copy && Shape::in_blocks && slice == 0) inputs_.start_scales(step + 1);
    }
    close_copy_group();
  }

  /// After this, every wave is done with the last step's stage. `scales` become that step's.
  QK_DEVICE void begin_step(int step, typename Wave::BlockScales& scales) {
    wait_for_copy_groups<(Shape::stages > 2 ? Shape::stages - 2 : 0)>();
    shared_memory_barrier();
    if constexpr (Shape::in_blocks) {
      if constexpr (Shape::is_step_a_block) scales = scales_before(step);
      inputs_.finish_scales(shared().scales[step % 2]);
      if constexpr (!has_async_copy) inputs_.start_scales(step + 1);
    }
  }

  /// Loads whatever has both a whole stage to come from and registers to go to.
  QK_DEVICE void load_slices(const Stage& stage, int slice, int strip, typename Wave::B& next_b) {
    const int first = slice == 0 ? whole_beat : 0;
    if (strip == (Shape::doubles_b ? first : Shape::strips - 1)) {
      next_b.load(stage.b, Shape::wave_column(), slice);
    }
    QK_UNROLL for (int done = 0; done < Shape::strips; ++done) {
      if (strip == (done > first ? done : first)) a_.load(stage.a, Shape::wave_row(), slice, done);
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

/// For any operands. Only other blocks hide its loads.
template <class Shape>
QK_DEVICE void run_general_loop(BlockInputs<Shape>& inputs, WaveSums<Shape>& sums) {
  using Wave = WaveSums<Shape>;
  auto& shared = shared_memory<typename Shape::Shared>().operands;
  typename Shape::Stage& stage = shared.ring[0];
  const int steps = inputs.steps();
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int first = step * Shape::depth;
    const int depth = step + 1 < steps ? Shape::depth : inputs.depth - first;
    shared_memory_barrier();
    Gather<typename Shape::ATile, Shape::threads>::fill(stage.a, inputs.a.part(first, depth));
    Gather<typename Shape::BTile, Shape::threads>::fill(stage.b, inputs.b.part(first, depth));
    if constexpr (Shape::in_blocks) {
      inputs.finish_scales(shared.scales[0]);
      inputs.start_scales(step + 1);
    }
    close_copy_group();
    wait_for_copy_groups<0>();
    shared_memory_barrier();

#pragma unroll 1
    for (int slice = 0; slice < Shape::slices; ++slice) {
      typename Wave::A a;
      typename Wave::B b;
      b.load(stage.b, Shape::wave_column(), slice);
      a.load(stage.a, Shape::wave_row(), slice);
      sums.multiply(a, b);
    }
    if constexpr (Shape::in_blocks) {
      if (inputs.begins_block(step + 1) || step + 1 == steps) {
        sums.end_block(typename Wave::BlockScales(shared.scales[0]));
      }
    }
  }
}

}  // namespace quantkernels::gpu::portable::gemm
