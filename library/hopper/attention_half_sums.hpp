// Attention's running sums for fp16 and bf16.
#pragma once

#include "gpu/arch/convert.hpp"
#include "hopper/attention_softmax.hpp"

namespace quantkernels::hopper {

/// Products add straight into the sums, with weights relative to a large logit of each row.
template <class Shape>
class HalfSums {
 public:
  using Input = typename Shape::Input;
  using Scores = Accumulator<Shape::keys>;
  using Weights = RegisterOperand<Input, Shape::keys>;
  using Rows = RowSums<Shape::value_size>;
  struct Product {};

  /// Lifts the largest weight to the top of fp16's range, which leaves room for a long tail.
  static constexpr int headroom = dtype_of<Input> == DType::fp16 ? 14 : 0;
  /// A row's top may lag this many octaves behind its largest logit, so that it rarely moves.
  static constexpr float max_lag = dtype_of<Input> == DType::fp16 ? 1.9F : 8.0F;
  /// What the denominators count for a logit at the row's level.
  static constexpr float unit_weight = 1 << headroom;

  QK_DEVICE explicit HalfSums(bool /*wants_lse*/) {}

  QK_DEVICE Exponents prepare(Scores& scores, float scale) {
    const PerRow maxima = row_maxima(scores);
    tops_ = per_row([&](int row) {
      return (maxima[row] - tops_[row]) * scale > max_lag ? maxima[row] : tops_[row];
    });
    Exponents exponents(tops_, scale);
    if (in_any_lane(exponents.needs_centering())) [[unlikely]] {
      exponents.center(scores);
    }
    return exponents;
  }

  QK_DEVICE void weigh(const Exponents& exponents, Scores& scores, Weights& weights,
                       float /*value_scale*/) {
    const PerRow levels = per_row([&](int row) { return exponents.level(row); });
    if (in_any_lane(sums_.is_below(levels))) sums_.raise_levels(levels);
    PerRow tile{};  // Added one by one, small weights would round away beside a large sum.
    scores.for_each([&](float& score, int row, int item) {
      score = fast_exp2(exponents.of(score, row, 1, headroom));
      tile[row] = item == 0 ? score : tile[row] + score;
    });
    sums_.weights = per_row([&](int row) { return sums_.weights[row] + tile[row]; });
    weights.fill([&](int row, int item) {
      return gpu::pack<Input>(scores.at(row, item), scores.at(row, item + 1));
    });
  }

  QK_DEVICE void start_adding(Product& /*product*/, Weights& weights,
                              const typename Shape::ValueTile& values) {
    start_adding_product(sums_.values, weights, values);
  }

  QK_DEVICE void finish_adding(Product& /*product*/) { finish_product<0>(sums_.values); }

  QK_DEVICE void settle() {}
  QK_DEVICE Rows& rows() { return sums_; }
  QK_DEVICE PerRow denominators() const { return sums_.total_weights(); }
  QK_DEVICE PerRow log_sum_exp() const {
    const PerRow lifted = sums_.log_sum_exp();
    return per_row([&](int row) { return lifted[row] - headroom; });
  }

 private:
  Rows sums_;
  PerRow tops_{-INFINITY, -INFINITY};
};

}  // namespace quantkernels::hopper
