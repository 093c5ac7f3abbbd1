// Softmax over keys that arrive a tile at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/simd/convert.hpp"
#include "cpu/simd/exponential.hpp"
#include "problem/attention.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

inline constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// One row's largest logit so far, and its sum of weights relative to that.
class RunningSoftmax {
 public:
  /// Turns logits into weights times the values' scales, and returns the factor by which earlier
  /// weights shrink. `count` is rounded up to whole vectors.
  HWY_INLINE float update(float* logits, int count, float largest, const float* value_scales) {
    const FloatTag tag;
    const float earlier = largest_;
    largest_ = std::max(earlier, largest);
    const Floats origin = hn::Set(tag, largest_);
    Floats sums = hn::Zero(tag);
    for (int key = 0; key < count; key += lanes) {
      const Floats weights = exp_nonpositive(hn::Sub(load(logits + key), origin));
      store(hn::Mul(weights, load(value_scales + key)), logits + key);
      sums = hn::Add(sums, weights);
    }
    const Floats decay = exp_nonpositive(hn::Set(tag, earlier - largest_));
    store(hn::MulAdd(load(sums_.data()), decay, sums), sums_.data());
    return hn::GetLane(decay);
  }

  float largest() const { return largest_; }
  float sum() const { return hn::GetLane(hn::SumOfLanes(FloatTag(), load(sums_.data()))); }

 private:
  // Finite, so that a hidden logit minus this is never NaN.
  float largest_ = std::numeric_limits<float>::lowest();
  std::array<float, lanes> sums_{};
};

/// One row's result over any number of keys. It is kept in fp64, so that error does not grow with
/// their number. This is a view of `size(value_size)` doubles.
class RowTotal {
 public:
  static constexpr int size(int value_size) { return value_size + 2; }

  RowTotal(double* memory, int value_size)
      : largest_(memory[0]), sum_(memory[1]), values_(memory + 2), value_size_(value_size) {}

  void clear() {
    largest_ = std::numeric_limits<float>::lowest();
    sum_ = 0;
    std::fill_n(values_, value_size_, 0.0);
  }

  /// Takes in further keys, whose weights are relative to the logit `largest`.
  template <class T>
  void add(double largest, double sum, const T* values) {
    const double ratio = sum_ == 0 ? 0 : std::exp(-std::abs(largest - largest_));
    const bool rises = sum_ == 0 || largest > largest_;
    const double old_share = rises ? ratio : 1;
    const double new_share = rises ? 1 : ratio;
    if (rises) largest_ = largest;
    sum_ = sum_ * old_share + sum * new_share;
    for (int index = 0; index < value_size_; ++index) {
      values_[index] = values_[index] * old_share + values[index] * new_share;
    }
  }

  void add(const RowTotal& other) { add(other.largest_, other.sum_, other.values_); }

  /// A logit that has no value.
  void add_sink(double logit) {
    static constexpr std::array<float, max_latent_value_size> zeros{};
    add(logit, 1, zeros.data());
  }

  /// Writes the weighted mean of the values, or zeros for a row that saw no key.
  void write_mean(float* to) const {
    if (sum_ == 0) {
      std::fill_n(to, value_size_, 0.0F);
      return;
    }
    const double share = 1 / sum_;
    for (int index = 0; index < value_size_; ++index) {
      to[index] = static_cast<float>(values_[index] * share);
    }
  }

  float log_sum_exp() const {
    return sum_ == 0 ? minus_infinity : static_cast<float>(largest_ + std::log(sum_));
  }

 private:
  double& largest_;
  double& sum_;
  double* values_;
  int value_size_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
