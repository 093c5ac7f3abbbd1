// A warpgroup that computes its part of each GEMM tile: the main loops.
#pragma once

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/hopper/gemm/store.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class Shape>
class GemmConsumer {
 public:
  QK_DEVICE GemmConsumer(const GemmParameters& parameters, GemmShared<Shape>& shared, int index)
      : shared_(shared),
        problem_(parameters.problem),
        cluster_blocks_(parameters.schedule.cluster.blocks()),
        index_(index),
        quad_(pinned((Shape::first_row(index) * 2 + thread_index() % warpgroup_size) / 4)),
        steps_(shared.step_ring),
        factors_(shared.factor_ring),
        output_(parameters, shared, index) {}

  QK_DEVICE void compute(const GemmWork& work, int steps) {
    Strips sums{};
    if constexpr (Shape::summing == Summing::in_place) {
      sum_in_place(sums, steps);
    } else if constexpr (Shape::rows == warpgroup_rows) {
      promote_in_pairs(sums, steps);
    } else {
      promote_singly(sums, steps);
    }
    // The loops leave their last stage unreleased, as the boxes may borrow it.
    const int last_slot = steps_.slot();
    Shape::borrowed_boxes > 0 ? steps_.skip() : release_step();

    factors_.wait_until_filled();
    with_box_type<typename Shape::Sum>(problem_, [&]<class Element>(Element) {
      output_.template store<Element>(
          work, last_slot, [&](int strip) { return finish<Element>(sums[strip], strip); });
    });
    factors_.release();
  }

 private:
  using Sums = Accumulator<Shape::own_columns, typename Shape::Sum>;
  using Strips = Sums[Shape::strips];
  using Results = typename BoxFiller<Shape>::Results;
  using Product = Accumulator<Shape::own_columns, SumOf<typename Shape::A>>;

  /// A thread's share of a step's scales.
  struct Scales {
    Run<float, Shape::quad_rows> rows;
    float block;
    const float2* columns;
  };

  /// One step's product stays in flight while the next is issued.
  QK_DEVICE void sum_in_place(Strips& sums, int steps) {
    static_assert(Shape::strips == 1);
    RingCursor ahead = steps_;
    sums[0].pin();
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      start(sums[0], ahead.wait_until_filled());
      ahead.skip();
      finish_products<1>();
      if (step > 0) release_step();
    }
    finish_product<0>(sums[0]);
  }

  /// While this warpgroup adds a product to its sums, the other's is on the tensor cores. They idle
  /// if anything but the additions comes between two products, so all else runs under one.
  QK_DEVICE void promote_singly(Strips& sums, int steps) {
    constexpr int last_strip = Shape::strips - 1;
    RingCursor ahead = steps_;
    int slot = ahead.wait_until_filled();
    Product product;
    start(product, slot);
    Scales scales = scales_in(slot);
#pragma unroll 1
    while (true) {
      QK_UNROLL
      for (int strip = 0; strip < last_strip; ++strip) {
        add(sums, product, scales, strip);
        start(product, slot, strip + 1);
      }
      if (--steps == 0) break;
      ahead.skip();
      slot = ahead.wait_until_filled();
      add(sums, product, scales, last_strip);
      start(product, slot);
      release_step();
      scales = scales_in(slot);
    }
    add(sums, product, scales, last_strip);
  }

  /// A small product is mostly latency, which a second one shares.
  QK_DEVICE void promote_in_pairs(Strips& sums, int steps) {
    Product first, second;
#pragma unroll 1
    for (; steps > 2; steps -= 2) {
      const RingCursor next = steps_.next();
      start(first, steps_.wait_until_filled());
      start(second, next.wait_until_filled());
      const Scales first_scales = scales_in(steps_.slot());
      const Scales second_scales = scales_in(next.slot());
      add<1>(sums, first, first_scales);
      release_step();
      add(sums, second, second_scales);
      release_step();
    }
#pragma unroll 1
    for (; steps > 0; --steps) {
      start(first, steps_.wait_until_filled());
      add(sums, first, scales_in(steps_.slot()));
      if (steps > 1) release_step();
    }
  }

  QK_DEVICE void start(Product& product, int slot, int strip = 0) const {
    start_product(product, shared_.stages[slot].a, shared_.stages[slot].b,
                  {.a_row = Shape::first_row(index_) + strip * warpgroup_rows,
                   .b_row = Shape::first_column(index_),
                   .adds = Shape::summing == Summing::in_place});
  }

  QK_DEVICE void release_step() { steps_.release_to(cluster_blocks_); }

  QK_DEVICE Scales scales_in(int slot) const {
    if constexpr (Shape::has_step_scales) {
      const StepScales<Shape>& scales = shared_.scales[slot];
      return {reinterpret_cast<const decltype(Scales::rows)*>(scales.a)[quad_],
              Shape::summing == Summing::block_scaled ? scales.b[index_] : 1,
              reinterpret_cast<const float2*>(scales.b + Shape::first_column(index_))};
    } else {
      return {};
    }
  }

  /// Waits for the product, which `pending` others follow. It goes row by row, so that a row's
  /// scale stays in the operand cache: the register banks cannot serve three operands a cycle.
  template <int pending = 0>
  QK_DEVICE void add(Strips& sums, Product& product, const Scales& scales, int strip = 0) const {
    finish_product<pending>(product);
    QK_UNROLL
    for (int index = 0; index < thread_rows * Product::per_row; ++index) {
      const int row = index / Product::per_row;
      const int item = index % Product::per_row;
      auto value = static_cast<float>(product.at(row, item));
      if constexpr (Shape::summing == Summing::fully_scaled) {
        const float2 pair = scales.columns[item / 2 * 4 + quad_lane()];
        value *= item % 2 == 0 ? pair.x : pair.y;
      }
      const float scale =
          Shape::has_step_scales ? scales.rows.at[strip * thread_rows + row] * scales.block : 1;
      sums[strip].at(row, item) = fmaf(value, scale, sums[strip].at(row, item));
    }
  }

  /// Applies the scales that span K, and the bias.
  template <class Element>
  QK_DEVICE Results finish(Sums& sums, int strip) const {
    if constexpr (Shape::has_step_scales) {
      if (problem_.bias_type == DType::none) return sums;
    }
    const TileFactors<Shape>& factors = shared_.factors[factors_.slot()];
    const auto* pairs =
        reinterpret_cast<const float4*>(factors.columns + Shape::first_column(index_));
    const float* row_scales =
        factors.row_scales + Shape::first_row(index_) + strip * warpgroup_rows;
    Results results;
    sums.for_each([&](auto sum, int row, int item) {
      const float4 pair = pairs[item / 2 * 4 + quad_lane()];
      const float bias = item % 2 == 0 ? pair.y : pair.w;
      float& result = results.at(row, item);
      if constexpr (std::is_integral_v<Element>) {
        result = __uint_as_float(static_cast<unsigned>(sum) + __float_as_uint(bias));
      } else if constexpr (Shape::has_step_scales) {
        result = sum + bias;
      } else {
        result = scale_and_add(static_cast<float>(sum), row_scales[row_of_thread(row)],
                               item % 2 == 0 ? pair.x : pair.z, bias);
      }
    });
    return results;
  }

  GemmShared<Shape>& shared_;
  const GemmProblem& problem_;
  int cluster_blocks_;
  int index_;  ///< Among the consumers.
  int quad_;   ///< The thread's, as `StepScales` counts them.
  RingCursor<Shape::stages> steps_;
  RingCursor<Shape::queued_factors> factors_;
  BoxFiller<Shape> output_;
};

}  // namespace quantkernels::gpu::hopper::gemm
