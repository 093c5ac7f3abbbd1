// A consumer's main loop where b is narrower than a. It widens a k-block's weights in registers and
// then multiplies them. The other warpgroups fill its waits better than its own next k-block would.
#pragma once

#include <type_traits>

#include "gpu/hopper/gemm/weight_fragments.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// A stage's panels of a, as one operand.
template <class Shape>
struct Activations {
  using Panel = decltype(k_major(std::declval<typename Shape::ATile>()));
  using Element = typename Shape::A;
  static constexpr Major major = Major::k;
  static constexpr int k = Shape::tile.block_k();

  QK_DEVICE std::uint64_t at(int first_k, int first_row) const {
    return (first_k < Panel::k ? first : last).at(first_k % Panel::k, first_row);
  }

  Panel first, last;
};

template <class Shape>
class MixedLoop {
  static constexpr Tile tile = Shape::tile;
  using Scales = std::conditional_t<tile.scales_weights(), WeightScales<Shape>, NoWeightScales>;
  using Weights = typename WeightFragments<Shape>::Operand;

 public:
  using Sums = typename Shape::template Strips<float>;

  QK_DEVICE MixedLoop(const Parameters& parameters, Shared<Shape> shared, int consumer)
      : parameters_(parameters),
        shared_(shared),
        fragments_(parameters, consumer),
        operands_(shared.operand_cursor()),
        plane_{rank_in_cluster() & -parameters.schedule.cluster().plane(),
               parameters.schedule.cluster().plane()},
        turns_(consumer),
        consumer_(consumer) {}

  QK_DEVICE void run(Sums& sums, const Work& work, int rows, int k_blocks) {
    Scales scales(parameters_, work, consumer_);
    run(sums, scales, rows, k_blocks);
  }

 private:
  /// By the loop with the smallest MMAs that cover the rows.
  template <int least = tile.least_size(), int most = tile.rows>
  QK_DEVICE void run(Sums& sums, Scales& scales, int rows, int k_blocks) {
    if constexpr (least < most) {
      constexpr int middle = (least + most) / 2 / tile.step * tile.step;
      rows <= middle ? run<least, middle>(sums, scales, rows, k_blocks)
                     : run<middle + tile.step, most>(sums, scales, rows, k_blocks);
    } else {
#pragma unroll 1
      for (int k_block = 0; k_block < k_blocks; ++k_block) {
        scales.begin(k_block);
        const int stage = operands_.wait_until_full();
        Weights weights = fragments_.widen(shared_.b(stage), scales);
        multiply(reinterpret_cast<Accumulator<most>&>(sums[0]), weights, stage, scales);
      }
    }
  }

  template <int size>
  QK_DEVICE void multiply(Accumulator<size>& total, Weights& weights, int stage,
                          const Scales& scales) {
    const Activations<Shape> a{k_major(shared_.a(stage)),
                               k_major(shared_.a(stage, tile.a_panels() - 1))};
    if constexpr (tile.sums_in_place()) {
      mma_async(total, weights, a, true);
      mma_wait<0>(total);
      operands_.release_to(plane_);
    } else {
      Accumulator<size, SumOf<typename Shape::A>> product;
      turns_.wait();
      mma_async(product, weights, a);
      turns_.pass();
      const float scale[]{scales.scale(0), scales.scale(1)};
      mma_wait<0>(product);
      operands_.release_to(plane_);
      product.for_each([&](auto value, int i, int j) {
        total(i, j) = fmaf(static_cast<float>(value), scale[i], total(i, j));
      });
    }
  }

  const Parameters& parameters_;
  Shared<Shape> shared_;
  WeightFragments<Shape> fragments_;
  Cursor<max_stages, UsedStages> operands_;
  Peers plane_;
  /// Two that promote would fall into step, and leave the tensor cores idle together.
  PingPong<Shape::consumers == 2 && !tile.sums_in_place() ? 2 : 1> turns_;
  int consumer_;
};

}  // namespace quantkernels::gpu::hopper::gemm
