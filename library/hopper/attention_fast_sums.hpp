// Attention's running sums for FP8 under fast_accumulate.
#pragma once

#include "hopper/attention_fp8_sums.hpp"

namespace quantkernels::hopper {

/// Products add straight into the sums, where they keep 14 bits.
template <class Shape>
class FastFp8Sums {
  static constexpr int columns = Shape::value_size + Shape::rows_of_ones;
  static constexpr int value_items = Accumulator<Shape::value_size>::per_row;

 public:
  using Scores = Accumulator<Shape::keys>;
  using Weights = RegisterOperand<E4M3, Shape::keys>;
  using Rows = RowSums<columns>;
  struct Product {};

  static constexpr float unit_weight = E4M3::largest;

  QK_DEVICE explicit FastFp8Sums(bool /*wants_lse*/) {}

  QK_DEVICE Exponents prepare(Scores& scores, float scale) {
    const PerRow maxima = row_maxima(scores);
    const PerRow levels = per_row([&](int row) {
      const float level = maxima[row] * scale;
      return level > sums_.levels[row] ? level + spare_octaves : sums_.levels[row];
    });
    return Exponents::at_levels(levels, scale);
  }

  QK_DEVICE void weigh(const Exponents& exponents, Scores& scores, Weights& weights,
                       float value_scale) {
    const PerRow levels = per_row([&](int row) { return exponents.level(row); });
    if (in_any_lane(sums_.is_below(levels) | (value_scale != value_scale_))) {
      const float ratio = __fdividef(value_scale_, value_scale);
      const PerRow factors =
          per_row([&](int row) { return fast_exp2(sums_.levels[row] - levels[row]); });
      sums_.values.for_each([&](float& value, int row, int item) {
        if (item < value_items) value *= factors[row] * ratio;
      });
      sums_.weights = sums_.weights * factors;
      sums_.levels = levels;
      value_scale_ = value_scale;
    }
    fill_with_codes(weights, exponents, scores);
  }

  QK_DEVICE void start_adding(Product& /*product*/, Weights& weights,
                              const typename Shape::ValueTile& values) {
    start_adding_transposed_product(sums_.values, weights, values);
  }

  QK_DEVICE void finish_adding(Product& /*product*/) {
    finish_product<0>(sums_.values);
    // The last columns sum the weights. Being all positive, those would lose the most.
    sums_.weights =
        per_row([&](int row) { return sums_.weights[row] + sums_.values.at(row, value_items); });
    sums_.values.for_each([](float& value, int, int item) {
      if (item >= value_items) value *= 0;  // A plain 0 makes the assembler serialise the products.
    });
  }

  /// Takes the values out of the units of the latest tile's scale.
  QK_DEVICE void settle() {
    sums_.values.for_each([&](float& value, int, int item) {
      if (item < value_items) value *= value_scale_;
    });
    value_scale_ = 1;
  }

  QK_DEVICE Rows& rows() { return sums_; }
  QK_DEVICE PerRow denominators() const { return sums_.weights; }
  QK_DEVICE PerRow log_sum_exp() const {
    return per_row([&](int row) {
      return sums_.levels[row] + gpu::fast_log2(sums_.weights[row] / unit_weight);
    });
  }

 private:
  /// A level is set this far above a row's top logit, so that it rarely moves again.
  static constexpr float spare_octaves = 2;

  Rows sums_;
  float value_scale_ = 1;
};

}  // namespace quantkernels::hopper
