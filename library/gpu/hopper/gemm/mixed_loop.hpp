// A consumer's main loop where b is narrower than a. It widens one panel's weights in registers
// while the MMAs of the panel before are running.
#pragma once

#include "gpu/hopper/gemm/weight_fragments.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class Shape>
class MixedLoop {
  using Scales = WeightScales<Shape>;
  using Weights = typename WeightFragments<Shape>::Operand;

 public:
  using Sums = typename Shape::template Strips<float>;

  QK_DEVICE MixedLoop(const Parameters& parameters, Shared<Shape> shared, int consumer)
      : parameters_(parameters),
        shared_(shared),
        fragments_(consumer),
        operands_(shared.operand_cursor()),
        plane_{rank_in_cluster() & -parameters.schedule.cluster().plane(),
               parameters.schedule.cluster().plane()},
        consumer_(consumer) {}

  QK_DEVICE void run(Sums& sums, const Work& work, int rows, int k_blocks) {
    Scales scales(parameters_, work, consumer_);
    run(sums, scales, rows, k_blocks);
  }

 private:
  /// By the loop with the smallest MMAs that cover the rows.
  template <int least = Shape::tile.step, int most = Shape::tile.rows>
  QK_DEVICE void run(Sums& sums, Scales& scales, int rows, int k_blocks) {
    constexpr int step = Shape::tile.step;
    if constexpr (least < most) {
      constexpr int middle = (least + most) / 2 / step * step;
      rows <= middle ? run<least, middle>(sums, scales, rows, k_blocks)
                     : run<middle + step, most>(sums, scales, rows, k_blocks);
    } else if constexpr (Shape::folds_scales) {
      accumulate_in_place(reinterpret_cast<Accumulator<most>&>(sums[0]), scales, k_blocks);
    } else {
      promote_each_k_block(reinterpret_cast<Accumulator<most>&>(sums[0]), scales, k_blocks);
    }
  }

  /// The weights come scaled. Each wait has the same MMAs before it on every path: otherwise ptxas
  /// keeps the registers of all the sizes' loops at once.
  template <int size>
  QK_DEVICE void accumulate_in_place(Accumulator<size>& total, Scales& scales, int k_blocks) {
    Weights first, second;
    Cursor ahead = operands_;
    total.pin();
    int stage = widen_next(first, ahead, scales, 0);
    mma_async(total, first, k_major(shared_.a(stage, 0)), true);
#pragma unroll 1
    for (int k_block = 1;; ++k_block) {
      fragments_.widen(second, shared_.b(stage), 1, scales);
      mma_async(total, second, k_major(shared_.a(stage, 1)), true);
      if (k_block == k_blocks) break;
      mma_wait<1>();  // Frees `first`.
      stage = widen_next(first, ahead, scales, k_block);
      mma_async(total, first, k_major(shared_.a(stage, 0)), true);
      mma_wait<1>();  // Frees `second`, and the stage before.
      operands_.release_to(plane_);
    }
    mma_wait<0>(total);
    operands_.release_to(plane_);
  }

  /// The weights are exact, and each k-block's product is scaled in fp32.
  template <int size>
  QK_DEVICE void promote_each_k_block(Accumulator<size>& total, Scales& scales, int k_blocks) {
    Weights first, second;
    Accumulator<size> product;
    Cursor ahead = operands_;
    int stage = widen_next(first, ahead, scales, 0);
#pragma unroll 1
    for (int k_block = 1; k_block <= k_blocks; ++k_block) {
      mma_async(product, first, k_major(shared_.a(stage, 0)));
      fragments_.widen(second, shared_.b(stage), 1, scales);
      mma_async(product, second, k_major(shared_.a(stage, 1)), true);
      const float scale[]{__uint_as_float(scales.scale(0, 0)), __uint_as_float(scales.scale(1, 0))};
      mma_wait<1>();  // Frees `first`.
      if (k_block < k_blocks) stage = widen_next(first, ahead, scales, k_block);
      mma_wait<0>(product);
      operands_.release_to(plane_);
      product.for_each(
          [&](float value, int i, int j) { total(i, j) = fmaf(value, scale[i], total(i, j)); });
    }
  }

  /// Waits for a k-block, widens its first panel's weights, and returns its stage.
  QK_DEVICE int widen_next(Weights& weights, Cursor<max_stages, UsedStages>& ahead, Scales& scales,
                           int k_block) const {
    scales.begin(k_block);
    const int stage = ahead.wait_until_full();
    ahead.skip();
    fragments_.widen(weights, shared_.b(stage), 0, scales);
    return stage;
  }

  const Parameters& parameters_;
  Shared<Shape> shared_;
  WeightFragments<Shape> fragments_;
  Cursor<max_stages, UsedStages> operands_;
  Peers plane_;
  int consumer_;
};

}  // namespace quantkernels::gpu::hopper::gemm
