// A consumer's main loops: one for each way of accumulating, and for each size of the free axis.
#pragma once

#include "gpu/hopper/gemm/products.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class Shape>
class MainLoop {
  static constexpr Tile tile = Shape::tile;

 public:
  using Sums = typename Shape::template Strips<typename Shape::Sum>;

  QK_DEVICE MainLoop(const Parameters& parameters, Shared<Shape> shared, int consumer)
      : problem_(parameters.problem),
        shared_(shared),
        operands_(shared.operand_cursor()),
        plane_{rank_in_cluster() & -parameters.schedule.cluster().plane(),
               parameters.schedule.cluster().plane()},
        turns_(consumer),
        consumer_(consumer) {}

  /// Adds a work's product to `sums`, by the loop with the smallest MMAs that cover `size`.
  template <int least = tile.least_size(), int most = tile.free_size()>
  QK_DEVICE void run(Sums& sums, int size, int k_blocks) {
    if constexpr (least < most) {
      constexpr int middle = (least + most) / 2 / tile.step * tile.step;
      size <= middle ? run<least, middle>(sums, size, k_blocks)
                     : run<middle + tile.step, most>(sums, size, k_blocks);
    } else {
      using Products = std::conditional_t<tile.is_upright(), UprightProducts<Shape, most>,
                                          TransposedProducts<Shape, most>>;
      const Products products(problem_, shared_, consumer_);
      constexpr int registers_for_two = Shape::strips * most / 2 + Products::scale_registers +
                                        2 * sizeof(typename Products::Product) / 4;
      if constexpr (tile.accumulation == Accumulation::in_place) {
        accumulate_in_place(products, sums, k_blocks);
      } else if constexpr (registers_for_two + 32 <= Shape::consumer_registers) {
        promote_overlapped(products, sums, k_blocks);
      } else {
        promote_in_turns(products, sums, k_blocks);
      }
    }
  }

 private:
  /// One MMA stays in flight while the next is issued.
  template <class Products>
  QK_DEVICE void accumulate_in_place(const Products& products, Sums& sums, int k_blocks) {
    auto& first = reinterpret_cast<typename Products::Product&>(sums[0]);
    auto& last = reinterpret_cast<typename Products::Product&>(sums[Products::parts - 1]);
    Cursor ahead = operands_;
    first.pin();
    last.pin();
#pragma unroll 1
    for (int k_block = 0; k_block < k_blocks; ++k_block) {
      const int stage = ahead.wait_until_full();
      ahead.skip();
      products.start(first, stage, 0);
      mma_wait<1>();
      if (k_block > 0) release_stage();
      if constexpr (Products::parts == 2) products.start(last, stage, 1);
    }
    mma_wait<0>(first, last);
    release_stage();
  }

  /// One MMA runs while the one before is promoted to fp32.
  template <class Products>
  QK_DEVICE void promote_overlapped(const Products& products, Sums& sums, int k_blocks) {
    constexpr int last_part = Products::parts - 1;
    typename Products::Product even, odd;
    typename Products::Scales scales;
    // Promotes `done`, after starting the next MMA if there is one.
    const auto step = [&](auto& done, int part, auto&... next) QK_INLINED {
      products.fetch(scales, operands_.stage(), part);
      if (part == last_part) {
        (products.start(next, operands_.next().wait_until_full(), 0), ...);
      } else {
        (products.start(next, operands_.stage(), part + 1), ...);
      }
      products.combine(scales, part);
      mma_wait<sizeof...(next)>(done);
      if (part == last_part) release_stage();
      products.promote(sums, done, scales, part);
    };
    products.start(even, operands_.wait_until_full(), 0);
    // ptxas follows the MMAs in flight only if the loop might end after either step.
#pragma unroll 1
    for (int left = uniform(k_blocks * Products::parts);;) {
      if (--left == 0) return step(even, 0);
      step(even, 0, odd);
      if (--left == 0) return step(odd, last_part);
      step(odd, last_part, even);
    }
  }

  /// Without registers for that, one warpgroup promotes while the other's MMA runs. The tensor
  /// cores idle if anything but promotion comes between two MMAs, so all else overlaps one.
  ///
  /// After a change, check two things in the SASS, each worth a few percent: an accumulator and its
  /// MMA result lie in different register banks (one odd, one even), and the descriptors stay in
  /// uniform registers (no R2UR).
  template <class Products>
  QK_DEVICE void promote_in_turns(const Products& products, Sums& sums, int k_blocks) {
    constexpr int last_part = Products::parts - 1;
    typename Products::Product product;
    typename Products::Scales scales;
    Cursor ahead = operands_;
    int stage = 0;
    const auto wait_for_stage = [&] {
      stage = ahead.wait_until_full();
      ahead.skip();
      if constexpr (Products::fetches_ahead) products.fetch(scales, stage, 0);
    };
    // With one MMA a k-block, the warpgroups would otherwise fall into step and promote together.
    const auto start = [&](int part) {
      if constexpr (last_part == 0) turns_.wait();
      products.start(product, stage, part);
      if constexpr (last_part == 0) turns_.pass();
      if constexpr (!Products::fetches_ahead) products.fetch(scales, stage, part);
      products.combine(scales, part);
    };
    const auto promote = [&](int part) {
      mma_wait<0>(product);
      if (part == last_part) release_stage();
      products.promote(sums, product, scales, part);
    };
    wait_for_stage();
    start(0);
#pragma unroll 1
    while (true) {
      if constexpr (last_part == 1) {
        promote(0);
        start(1);
      }
      if (--k_blocks == 0) break;
      wait_for_stage();
      promote(last_part);
      start(0);
    }
    promote(last_part);
  }

  QK_DEVICE void release_stage() { operands_.release_to(plane_); }

  const GemmProblem& problem_;
  Shared<Shape> shared_;
  Cursor<max_stages, UsedStages> operands_;
  Peers plane_;
  PingPong<Shape::consumers> turns_;
  int consumer_;
};

}  // namespace quantkernels::gpu::hopper::gemm
