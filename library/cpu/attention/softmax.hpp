// The online softmax.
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

/// One row's running max, and its sum of probabilities relative to that.
class OnlineSoftmax {
 public:
  /// Turns logits into probabilities times V's scales, and returns the factor that rescales the
  /// earlier tiles. `count` is rounded up to whole vectors.
  HWY_INLINE float update(float* logits, int count, float max, const float* value_scales) {
    const FloatTag tag;
    const float earlier = max_;
    max_ = std::max(earlier, max);
    const Floats reference = hn::Set(tag, max_);
    Floats sums = hn::Zero(tag);
    for (int key = 0; key < count; key += lanes) {
      const Floats probs = exp_nonpositive(hn::Sub(load(logits + key), reference));
      store(hn::Mul(probs, load(value_scales + key)), logits + key);
      sums = hn::Add(sums, probs);
    }
    const Floats decay = exp_nonpositive(hn::Set(tag, earlier - max_));
    store(hn::MulAdd(load(sums_.data()), decay, sums), sums_.data());
    return hn::GetLane(decay);
  }

  float max() const { return max_; }
  float sum() const { return hn::GetLane(hn::SumOfLanes(FloatTag(), load(sums_.data()))); }

 private:
  // Finite, so that a masked logit minus this is never NaN.
  float max_ = std::numeric_limits<float>::lowest();
  std::array<float, lanes> sums_{};
};

/// One row's result over any number of keys. It is kept in fp64, so that error does not grow with
/// their number. This is a view of `size(value_size)` doubles.
class RowTotal {
 public:
  static constexpr int size(int value_size) { return value_size + 2; }

  RowTotal(double* memory, int value_size)
      : max_(memory[0]), sum_(memory[1]), values_(memory + 2), value_size_(value_size) {}

  void clear() {
    max_ = std::numeric_limits<float>::lowest();
    sum_ = 0;
    std::fill_n(values_, value_size_, 0.0);
  }

  /// Merges a partition, whose probabilities are relative to `max`.
  template <class T>
  void add(double max, double sum, const T* values) {
    const double ratio = sum_ == 0 ? 0 : std::exp(-std::abs(max - max_));
    const bool rises = sum_ == 0 || max > max_;
    const double old_factor = rises ? ratio : 1;
    const double new_factor = rises ? 1 : ratio;
    if (rises) max_ = max;
    sum_ = sum_ * old_factor + sum * new_factor;
    for (int index = 0; index < value_size_; ++index) {
      values_[index] = values_[index] * old_factor + values[index] * new_factor;
    }
  }

  void add(const RowTotal& other) { add(other.max_, other.sum_, other.values_); }

  /// A sink adds to the denominator alone.
  void add_sink(double logit) {
    static constexpr std::array<float, max_head_size> zeros{};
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
    return sum_ == 0 ? minus_infinity : static_cast<float>(max_ + std::log(sum_));
  }

 private:
  double& max_;
  double& sum_;
  double* values_;
  int value_size_;
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
