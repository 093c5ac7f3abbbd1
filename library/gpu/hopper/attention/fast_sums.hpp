// Attention's running sums for FP8 under fast_accumulate.
#pragma once

#include "gpu/hopper/attention/fp8_sums.hpp"

namespace quantkernels::gpu::hopper::attention {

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

  QK_DEVICE static float prepare(Scores& /*scores*/, float scale) { return scale; }

  /// The rows keep their levels, and no maximum is sought, until a weight comes out too large.
  QK_DEVICE void weigh(float scale, Scores& scores, Weights& weights, float value_scale) {
    if (in_any_lane(value_scale != value_scale_)) {
      const float ratio = __fdividef(value_scale_, value_scale);
      scale_values({ratio, ratio});
      value_scale_ = value_scale;
    }
    if (has_levels_) {
      const std::uint32_t largest =
          fill_with_codes(weights, Exponents::at_levels(sums_.levels, scale), scores);
      // A row that would move always reaches the top code, so its neighbours have no say in that.
      if (!in_any_lane(largest >= top_weight_code)) [[likely]]
        return;
    }
    raise_levels(row_maxima(scores), scale);
    fill_with_codes(weights, Exponents::at_levels(sums_.levels, scale), scores);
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

  /// Takes the values out of the units of the latest tile's scale, to be read or cleared.
  QK_DEVICE void settle() { scale_values({value_scale_, value_scale_}); }

  QK_DEVICE Rows& rows() { return sums_; }
  QK_DEVICE PerRow denominators() const { return sums_.weights; }
  QK_DEVICE PerRow log_sum_exp() const {
    return per_row(
        [&](int row) { return sums_.levels[row] + fast_log2(sums_.weights[row] / unit_weight); });
  }

 private:
  /// A level is set this far above a row's top logit, so that it rarely moves again.
  static constexpr float spare_octaves = 3;

  QK_DEVICE void scale_values(PerRow factors) {
    sums_.values.for_each([&](float& value, int row, int item) {
      if (item < value_items) value *= factors[row];
    });
  }

  QK_DEVICE void raise_levels(PerRow maxima, float scale) {
    const PerRow levels = per_row([&](int row) {
      const float level = maxima[row] * scale;
      return level > sums_.levels[row] ? level + spare_octaves : sums_.levels[row];
    });
    const PerRow factors =
        per_row([&](int row) { return fast_exp2(sums_.levels[row] - levels[row]); });
    scale_values(factors);
    sums_.weights = sums_.weights * factors;
    sums_.levels = levels;
    has_levels_ = true;
  }

  Rows sums_;
  bool has_levels_ = false;
  float value_scale_ = 1;
};

}  // namespace quantkernels::gpu::hopper::attention
