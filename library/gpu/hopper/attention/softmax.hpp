// The parts of the online softmax that all types share. Logarithms and exponentials are base 2.
#pragma once

#include <cfloat>
#include <cmath>

#include "gpu/arch/exponential.hpp"
#include "gpu/hopper/wgmma/wgmma.hpp"

namespace quantkernels::gpu::hopper::attention {

/// One number for each of a thread's rows.
struct PerRow {
  float values[thread_rows];

  QK_DEVICE float& operator[](int row) { return values[row]; }
  QK_DEVICE float operator[](int row) const { return values[row]; }
  QK_DEVICE PerRow operator*(PerRow other) const {
    return {values[0] * other[0], values[1] * other[1]};
  }
};

template <class Compute>
QK_DEVICE PerRow per_row(Compute compute) {
  return {compute(0), compute(1)};
}

QK_DEVICE float sum_over_quad(float value) {
  value += shuffle_xor(value, 1);
  return value + shuffle_xor(value, 2);
}

/// log(2^a + 2^b), which is exactly `a` when `b` is −∞.
QK_DEVICE float log_of_sum(float a, float b) {
  if (b == -INFINITY) return a;
  return fmaxf(a, b) + fast_log2(1 + fast_exp2(-fabsf(a - b)));
}

QK_DEVICE bool in_any_lane(bool condition) { return __any_sync(~0U, condition) != 0; }

QK_DEVICE bool in_any_lane_of_quad(bool condition) {
  return (__ballot_sync(~0U, condition) >> (lane_index() - quad_lane()) & 0xFU) != 0;
}

template <int columns>
QK_DEVICE PerRow row_maxima(Accumulator<columns>& scores) {
  constexpr int chains = 4;  // Independent, so that none waits for the last one's result.
  float tops[thread_rows][chains];
  scores.for_each([&](float score, int row, int item) {
    float& top = tops[row][item % chains];
    top = item < chains ? score : fmaxf(top, score);
  });
  return per_row([&](int row) {
    float top = tops[row][0];
    QK_UNROLL
    for (int chain = 1; chain < chains; ++chain) top = fmaxf(top, tops[row][chain]);
    top = fmaxf(top, shuffle_xor(top, 1));
    return fmaxf(top, shuffle_xor(top, 2));
  });
}

/// A weight's exponent: score × scale + offset, which is 0 at the row's top score.
class Exponents {
 public:
  /// No score is far above its row's top, and the scale is positive.
  QK_DEVICE Exponents(PerRow tops, float scale)
      : tops_(tops),
        levels_(per_row([&](int row) { return fmaxf(tops[row] * scale, -FLT_MAX); })),
        offsets_(per_row([&](int row) { return -levels_[row]; })),
        scale_(scale) {}

  /// For levels that the caller keeps. Such exponents cannot be centred.
  QK_DEVICE static Exponents at_levels(PerRow levels, float scale) {
    Exponents exponents(levels, 1);
    exponents.scale_ = scale;
    return exponents;
  }

  /// The logit of the row's top score.
  QK_DEVICE float level(int row) const { return levels_[row]; }

  /// The exponent, times `factor`, plus `addend`, in one multiply-add.
  QK_DEVICE float of(float score, int row, float factor = 1, float addend = 0) const {
    return fmaf(score, scale_ * factor, fmaf(offsets_[row], factor, addend));
  }

  QK_DEVICE float offset(int row) const { return offsets_[row]; }

  /// Whether a level is so large that its own rounding error would show in the exponents.
  QK_DEVICE bool is_far(int row) const { return fabsf(levels_[row]) > near_limit; }
  QK_DEVICE bool needs_centering() const {
    return fmaxf(fabsf(levels_[0]), fabsf(levels_[1])) > near_limit;
  }

  template <int columns>
  QK_DEVICE void center(Accumulator<columns>& scores) {
    const PerRow shifts =
        per_row([&](int row) { return is_far(row) ? fmaxf(tops_[row], -FLT_MAX) : 0.0F; });
    scores.for_each([&](float& score, int row, int) { score -= shifts[row]; });
    offsets_ = per_row([&](int row) { return is_far(row) ? 0.0F : offsets_[row]; });
  }

 private:
  static constexpr float near_limit = 512.0F;

  PerRow tops_;
  PerRow levels_;
  PerRow offsets_;
  float scale_;
};

/// Sums over a row's keys so far, with each weight taken relative to 2^level.
template <int value_size>
struct RowSums {
  Accumulator<value_size> values{};
  PerRow weights{};  ///< Over the thread's own columns, except in FastFp8Sums.
  PerRow levels{-FLT_MAX, -FLT_MAX};

  /// Returns the factors by which the sums shrank.
  QK_DEVICE PerRow raise_levels(PerRow raised) {
    const PerRow factors = per_row([&](int row) { return fast_exp2(levels[row] - raised[row]); });
    values.for_each([&](float& value, int row, int) { value *= factors[row]; });
    weights = weights * factors;
    levels = raised;
    return factors;
  }

  QK_DEVICE PerRow total_weights() const {
    return per_row([&](int row) { return sum_over_quad(weights[row]); });
  }

  QK_DEVICE PerRow log_sum_exp() const {
    const PerRow totals = total_weights();
    return per_row([&](int row) { return levels[row] + fast_log2(totals[row]); });
  }
};

/// wgmma truncates as it adds, which shows in a long sum. So a sum in place restarts
/// now and then, and what it had waits here, in local memory.
template <class Rows>
class EarlierSums {
 public:
  QK_DEVICE void take_from(Rows& sums) {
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

  QK_DEVICE void add_to(Rows& sums) const {
    const PerRow factors =
        per_row([&](int row) { return fast_exp2(levels_[row] - sums.levels[row]); });
    sums.values.for_each([&](float& value, int row, int item) {
      value = fmaf(values_[row][item], factors[row], value);
    });
    sums.weights =
        per_row([&](int row) { return fmaf(weights_[row], factors[row], sums.weights[row]); });
  }

 private:
  volatile float values_[thread_rows][decltype(Rows::values)::per_row];
  volatile float weights_[thread_rows];
  volatile float levels_[thread_rows];
};

}  // namespace quantkernels::gpu::hopper::attention
