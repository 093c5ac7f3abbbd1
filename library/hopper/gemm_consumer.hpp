// A warpgroup that computes half of each GEMM tile: the main loops.
#pragma once

#include "gpu/gemm_epilogue.hpp"
#include "hopper/gemm_store.hpp"

namespace quantkernels::hopper {

template <class Shape>
class GemmConsumer {
 public:
  /// `warp` counts from the first consumer's.
  QK_DEVICE GemmConsumer(const GemmParameters& parameters, GemmShared<Shape>& shared, int warp)
      : shared_(shared),
        has_integer_out_(parameters.problem.out_type == DType::int32),
        cluster_blocks_(parameters.schedule.cluster_blocks()),
        half_(warp / warpgroup_warps),
        steps_(shared.step_ring),
        factors_(shared.factor_ring),
        output_(parameters, shared, warp, first_row(), first_column()) {}

  QK_DEVICE void compute(const GemmWork& work) {
    Sums sums[Shape::strips]{};
    if constexpr (Shape::summing == Summing::in_place) {
      sum_in_place(sums[0], work);
    } else {
      sum_promoted(sums, work);
    }
    factors_.wait_until_filled();
    Results results[Shape::strips];
    finish(results, sums);
    factors_.release();
    output_.store(work, results);
  }

 private:
  using Sums = Accumulator<Shape::own_columns, typename Shape::Sum>;
  using Results = typename WarpStore<Shape>::Results;
  using Product = Accumulator<Shape::own_columns, SumOf<typename Shape::A>>;

  QK_DEVICE int first_row() const { return Shape::halves_columns ? 0 : half_ * Shape::own_rows; }
  QK_DEVICE int first_column() const {
    return Shape::halves_columns ? half_ * Shape::own_columns : 0;
  }

  /// One step's product stays in flight while the next is issued.
  QK_DEVICE void sum_in_place(Sums& sums, const GemmWork& work) {
    static_assert(Shape::strips == 1);
    RingCursor ahead = steps_;
    sums.pin();
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      const int slot = ahead.wait_until_filled();
      ahead.skip();
      start_product(sums, shared_.a[slot], shared_.b[slot], {first_row(), first_column(), true});
      finish_products<1>();
      if (step > 0) steps_.release_to(cluster_blocks_);
    }
    finish_product<0>(sums);
    steps_.release_to(cluster_blocks_);
  }

  struct Step {
    int slot;
    float row_scales[Shape::strips][thread_rows];
  };

  QK_DEVICE Step open_step(RingCursor<Shape::stages>& ahead) const {
    Step step{ahead.wait_until_filled()};
    ahead.skip();
    QK_UNROLL
    for (int index = 0; index < Shape::strips * thread_rows; ++index) {
      const int row = index / thread_rows * warpgroup_rows + row_of_thread(index % thread_rows);
      step.row_scales[index / thread_rows][index % thread_rows] =
          row_scale(step.slot, first_row() + row);
    }
    return step;
  }

  /// While this warpgroup adds a product to its sums, the other's is on the tensor cores.
  /// A group's last tile takes as long as any, which keeps the blocks that share a tile of b in
  /// step, and so that tile in L2.
  QK_DEVICE void sum_promoted(Sums (&sums)[Shape::strips], const GemmWork& work) {
    constexpr int last_strip = Shape::strips - 1;
    constexpr bool reads_scales_late = Shape::summing == Summing::fully_scaled;
    RingCursor ahead = steps_;
    Step next = open_step(ahead);
#pragma unroll 1
    for (int left = work.steps; left > 0; --left) {
      const Step step = next;
      QK_UNROLL
      for (int strip = 0; strip <= last_strip; ++strip) {
        Product product;
        start_product(product, shared_.a[step.slot], shared_.b[step.slot],
                      {first_row() + strip * warpgroup_rows, first_column()});
        // Under the product, so that the next one follows the additions at once.
        if (strip == last_strip && left > 1) next = open_step(ahead);
        finish_product<0>(product);
        if (strip == last_strip && !reads_scales_late) steps_.release_to(cluster_blocks_);
        product.for_each([&](auto value, int row, int item) {
          float& sum = sums[strip].at(row, item);
          sum = fmaf(static_cast<float>(value) * column_scale(step.slot, item),
                     step.row_scales[strip][row], sum);
        });
      }
      if (reads_scales_late) steps_.release_to(cluster_blocks_);
    }
  }

  QK_DEVICE float row_scale(int slot, int row) const {
    if constexpr (Shape::summing == Summing::block_scaled) {
      return shared_.scales[slot].a[row] * shared_.scales[slot].b[half_];
    } else {
      return Shape::has_step_scales ? shared_.scales[slot].a[row] : 1.0F;
    }
  }

  QK_DEVICE float column_scale(int slot, int item) const {
    if constexpr (Shape::summing == Summing::fully_scaled) {
      const auto* pairs = reinterpret_cast<const float2*>(shared_.scales[slot].b + first_column());
      const float2 pair = pairs[item / 2 * 4 + quad_lane()];
      return item % 2 == 0 ? pair.x : pair.y;
    } else {
      return 1;
    }
  }

  /// Applies the scales that span K, and the bias.
  QK_DEVICE void finish(Results (&results)[Shape::strips], Sums (&sums)[Shape::strips]) const {
    const auto* pairs = reinterpret_cast<const float4*>(shared_.factors.columns + first_column());
    const auto for_each_sum = [&](auto compute) {
      QK_UNROLL
      for (int strip = 0; strip < Shape::strips; ++strip) {
        const float* row_scales = shared_.factors.row_scales + first_row() + strip * warpgroup_rows;
        sums[strip].for_each([&](auto sum, int row, int item) {
          const float4 pair = pairs[item / 2 * 4 + quad_lane()];
          results[strip].at(row, item) =
              compute(sum, row_scales[row_of_thread(row)], item % 2 == 0 ? pair.x : pair.z,
                      item % 2 == 0 ? pair.y : pair.w);
        });
      }
    };
    if (std::is_integral_v<typename Shape::Sum> && has_integer_out_) {
      for_each_sum([](auto sum, float, float, float bias) {
        return __uint_as_float(static_cast<unsigned>(sum) + __float_as_uint(bias));
      });
    } else {
      for_each_sum([](auto sum, float row_scale, float column_scale, float bias) {
        return Shape::has_step_scales
                   ? sum + bias
                   : gpu::scale_and_add(static_cast<float>(sum), row_scale, column_scale, bias);
      });
    }
  }

  GemmShared<Shape>& shared_;
  bool has_integer_out_;
  int cluster_blocks_;
  int half_;
  RingCursor<Shape::stages> steps_;
  RingCursor<1> factors_;
  WarpStore<Shape> output_;
};

}  // namespace quantkernels::hopper
