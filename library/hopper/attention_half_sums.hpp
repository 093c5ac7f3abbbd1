// Attention's running sums for fp16 and bf16.
#pragma once

#include "gpu/arch/convert.hpp"
#include "hopper/attention_softmax.hpp"

namespace quantkernels::hopper {

/// Products add straight into the sums, with weights relative to each row's running maximum.
template <class Shape>
class HalfSums {
 public:
  using Input = typename Shape::Input;
  using Scores = Accumulator<Shape::keys>;
  using Weights = RegisterOperand<Input, Shape::keys>;
  struct Product {};

  /// Lifts the largest weight to the top of fp16's range, which leaves room for a long tail.
  static constexpr int headroom = dtype_of<Input> == DType::fp16 ? 15 : 0;
  /// What the denominators count for a logit at the row's level.
  static constexpr float unit_weight = 1 << headroom;

  QK_DEVICE explicit HalfSums(bool /*wants_lse*/) {}

  QK_DEVICE Exponents prepare(Scores& scores, float scale) {
    const PerRow maxima = row_maxima(scores);
    tops_ = per_row([&](int row) { return fmaxf(tops_[row], maxima[row]); });
    Exponents exponents(tops_, scale);
    if (in_any_lane(exponents.needs_centering())) [[unlikely]] {
      exponents.center(scores);
    }
    return exponents;
  }

  QK_DEVICE void weigh(const Exponents& exponents, Scores& scores, Weights& weights,
                       float /*value_scale*/) {
    sums_.raise_levels(per_row([&](int row) { return exponents.level(row); }));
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

  QK_DEVICE RowSums<Shape::value_size>& rows() { return sums_; }
  QK_DEVICE PerRow denominators() const { return sums_.total_weights(); }
  QK_DEVICE PerRow log_sum_exp() const {
    const PerRow lifted = sums_.log_sum_exp();
    return per_row([&](int row) { return lifted[row] - headroom; });
  }

 private:
  RowSums<Shape::value_size> sums_;
  PerRow tops_{-INFINITY, -INFINITY};
};

/// wgmma truncates as it adds, which would show past some 100,000 keys. So a 16-bit sum restarts
/// now and then, and what it had waits here, in local memory.
template <int value_size>
class EarlierSums {
 public:
  QK_DEVICE void take_from(RowSums<value_size>& sums) {
    sums.values.for_each([&](float& value, int row, int item) {
      values_[row][item] = value;
      value = 0;
    });
    QK_UNROLL
    for (int row = 0; row < thread_rows; ++row) {
      levels_[row] = sums.levels[row];
      weights_[row] = sums.weights[row];
    }
    sums.weights = {};
  }

  QK_DEVICE void add_to(RowSums<value_size>& sums) const {
    const PerRow factors =
        per_row([&](int row) { return fast_exp2(levels_[row] - sums.levels[row]); });
    sums.values.for_each([&](float& value, int row, int item) {
      value = fmaf(values_[row][item], factors[row], value);
    });
    sums.weights =
        per_row([&](int row) { return fmaf(weights_[row], factors[row], sums.weights[row]); });
  }

 private:
  volatile float values_[thread_rows][Accumulator<value_size>::per_row];
  volatile float weights_[thread_rows];
  volatile float levels_[thread_rows];
};

}  // namespace quantkernels::hopper
