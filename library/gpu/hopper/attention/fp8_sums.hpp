// Attention's running sums for FP8.
#pragma once

#include <algorithm>

#include "gpu/hopper/attention/shape.hpp"
#include "gpu/hopper/attention/softmax.hpp"

namespace quantkernels::gpu::hopper::attention {

inline constexpr std::uint32_t top_weight_code = 0x7E;

/// An e4m3 code is its value's logarithm in eighths of an octave, to within 4%, which is less than
/// the format's own step. So a weight's code is a rounded multiple of its exponent, with no
/// exponential. The top weight becomes 448, where the approximation takes its mean.
QK_DEVICE std::uint32_t two_wide_codes(const Exponents& exponents, int row, float low, float high) {
  // Subnormal fp16 numbers are integers in this unit, so that one conversion rounds and clamps two.
  constexpr float unit = 0x1p-24F;
  std::uint32_t halves = 0;
  asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;"
      : "=r"(halves)
      : "f"(exponents.of(low, row, 8 * unit, top_weight_code * unit)),
        "f"(exponents.of(high, row, 8 * unit, top_weight_code * unit)));
  return halves;
}

/// Returns the largest of the thread's codes, which is meaningless in a byte if it is past the top.
template <int keys>
QK_DEVICE std::uint32_t fill_with_codes(RegisterOperand<E4M3, keys>& weights,
                                        const Exponents& exponents, Accumulator<keys>& scores) {
  std::uint32_t largest[thread_rows]{};
  weights.fill([&](int row, int item) {
    const auto score = [&](int index) { return scores.at(row, item + index); };
    const std::uint32_t even = two_wide_codes(exponents, row, score(0), score(2));
    const std::uint32_t odd = two_wide_codes(exponents, row, score(1), score(3));
    largest[row] = __vimax3_u16x2(largest[row], even, odd);
    return even + odd * 256;  // NaN gives 0xFF, which is NaN.
  });
  const std::uint32_t both = __vmaxu2(largest[0], largest[1]);
  return max(both & 0xFFFFU, both >> 16U);
}

/// Hopper's FP8 sum keeps 14 bits, so each tile is summed apart and added in fp32. A tile's weights
/// are then free to follow its own maximum, which keeps a long tail behind one large logit.
template <class Shape>
class Fp8Sums {
  /// The registers hold one part of a wide product at a time. The last also sums the weights.
  static constexpr int part_columns = Shape::value_size > 128 ? 64 : Shape::value_size;
  static constexpr int last_part = Shape::value_size / part_columns - 1;
  static constexpr int items_per_part = Accumulator<part_columns>::per_row;

 public:
  using Scores = Accumulator<Shape::keys>;
  using Weights = RegisterOperand<E4M3, Shape::keys>;
  using Rows = RowSums<Shape::value_size>;
  using Product = Accumulator<part_columns + Shape::rows_of_ones>;

  /// What the denominators count for a logit at the row's level.
  static constexpr float unit_weight = E4M3::largest;

  QK_DEVICE explicit Fp8Sums(bool wants_lse) : wants_lse_(wants_lse) {}

  QK_DEVICE Exponents prepare(Scores& scores, float scale) {
    Exponents exponents(row_maxima(scores), scale);
    // fp32 has the range to let the sums' levels lag, so they rarely move.
    const PerRow lags = per_row([&](int row) { return exponents.level(row) - sums_.levels[row]; });
    const bool must_raise = fmaxf(lags[0], lags[1]) > max_lag;
    const bool must_center = exponents.needs_centering();
    if (in_any_lane(must_raise | must_center | wants_lse_)) [[unlikely]] {
      if (in_any_lane(must_center)) exponents.center(scores);
      if (in_any_lane(must_raise)) {
        raise_levels(per_row([&](int row) {
          return lags[row] > max_lag ? exponents.level(row) : sums_.levels[row];
        }));
      }
      if (wants_lse_) add_exact_weights(exponents, scores);
    }
    return exponents;
  }

  QK_DEVICE void weigh(const Exponents& exponents, Scores& scores, Weights& weights,
                       float value_scale) {
    fill_with_codes(weights, exponents, scores);
    gains_ = gains_of(exponents);
    value_scale_ = value_scale;
  }

  QK_DEVICE void start_adding(Product& product, Weights& weights,
                              const typename Shape::ValueTile& values) {
    if constexpr (last_part == 0) {
      start_product(product, weights, values);
    } else {
      // One part is added while the next is multiplied.
      Accumulator<part_columns> parts[2];
      start_product(parts[0], weights, values);
      QK_UNROLL
      for (int part = 0; part < last_part; ++part) {
        if (part + 1 < last_part) {
          start_product(parts[(part + 1) % 2], weights, values, (part + 1) * part_columns);
        } else {
          start_product(product, weights, values, last_part * part_columns);
        }
        finish_product<1>(parts[part % 2]);
        add_part(parts[part % 2], part);
        sums_.values.pin();
      }
    }
  }

  QK_DEVICE void finish_adding(Product& product) {
    finish_product<0>(product);
    add_part(product, last_part);
    denominators_ = per_row([&](int row) {
      return fmaf(product.at(row, items_per_part), gains_[row], denominators_[row]);
    });
  }

  QK_DEVICE Rows& rows() { return sums_; }
  /// Sums of the rounded weights, so that a constant V comes back as it is.
  QK_DEVICE PerRow denominators() const { return denominators_; }
  QK_DEVICE PerRow log_sum_exp() const { return sums_.log_sum_exp(); }

 private:
  static constexpr float max_lag = 16;

  QK_DEVICE PerRow gains_of(const Exponents& exponents) const {
    return per_row([&](int row) { return fast_exp2(exponents.level(row) - sums_.levels[row]); });
  }

  QK_DEVICE void raise_levels(PerRow raised) {
    const PerRow factors = sums_.raise_levels(raised);
    gains_ = gains_ * factors;
    denominators_ = denominators_ * factors;
  }

  /// Over a few keys, the rounded weights are too coarse for LSE.
  QK_DEVICE void add_exact_weights(const Exponents& exponents, Scores& scores) {
    PerRow tile{};
    scores.for_each(
        [&](float score, int row, int) { tile[row] += fast_exp2(exponents.of(score, row)); });
    tile = tile * gains_of(exponents);
    sums_.weights = per_row([&](int row) { return sums_.weights[row] + tile[row]; });
  }

  template <int columns>
  QK_DEVICE void add_part(Accumulator<columns>& product, int part) {
    product.for_each([&](float value, int row, int item) {
      if (item >= items_per_part) return;
      float& sum = sums_.values.at(row, part * items_per_part + item);
      sum = fmaf(value, gains_[row] * value_scale_, sum);
    });
  }

  bool wants_lse_;
  Rows sums_;
  PerRow denominators_{};
  // What the latest weights' product is worth.
  PerRow gains_{};
  float value_scale_ = 0;
};

}  // namespace quantkernels::gpu::hopper::attention
