// What Hopper's softmaxes provide, and the parts that they share.
#pragma once

#include <cfloat>
#include <cmath>

#include "gpu/arch/exponential.hpp"
#include "gpu/common/online_softmax.hpp"
#include "gpu/hopper/wgmma/mma.hpp"

namespace quantkernels::gpu::hopper::attention {

/// One number for each of a thread's rows.
struct PerRow {
  float values[thread_rows];

  QK_DEVICE float& operator[](int row) { return values[row]; }
  QK_DEVICE float operator[](int row) const { return values[row]; }
  QK_DEVICE PerRow operator+(PerRow other) const {
    return {values[0] + other[0], values[1] + other[1]};
  }
  QK_DEVICE PerRow operator*(PerRow other) const {
    return {values[0] * other[0], values[1] * other[1]};
  }
};

struct TileScales {
  PerRow score;  ///< Makes a score a base-2 logit.
  float value;
};

/// An online softmax that also holds the output, and works in steps that can overlap the MMAs.
/// `exact_sum` is a row's sum before P was rounded, with 1 at the max.
/// `prepare` does what it can while the previous tile's PV is in flight, and `update` the rest.
template <class Softmax, class ValueTile>
concept OverlappedSoftmax =
    OnlineSoftmax<Softmax> &&
    requires(Softmax softmax, typename Softmax::Logits& scores, typename Softmax::PvProduct& pv,
             typename Softmax::Probabilities& probabilities, const ValueTile& values, int i) {
      { softmax.prepare(scores, TileScales{}) } -> std::same_as<typename Softmax::TileState>;
      softmax.start_pv(pv, probabilities, values);
      softmax.finish_pv(pv);
      { softmax.state() } -> std::same_as<typename Softmax::State&>;
      { softmax.exact_sum(i) } -> std::same_as<float>;
      requires Softmax::probability_at_max > 0;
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
  float maxima[thread_rows][chains];
  scores.for_each([&](float score, int row, int j) {
    float& max = maxima[row][j % chains];
    max = j < chains ? score : fmaxf(max, score);
  });
  return per_row([&](int row) {
    float max = maxima[row][0];
    QK_UNROLL for (int chain = 1; chain < chains; ++chain) max = fmaxf(max, maxima[row][chain]);
    max = fmaxf(max, shuffle_xor(max, 1));
    return fmaxf(max, shuffle_xor(max, 2));
  });
}

/// The exponent of a key's P: score × scale + offset, which is 0 at the row's max.
class Exponents {
 public:
  /// No score is far above its row's max, and the scale is positive.
  QK_DEVICE Exponents(PerRow max_scores, PerRow scale)
      : max_scores_(max_scores),
        max_logits_(
            per_row([&](int row) { return fmaxf(max_scores[row] * scale[row], -FLT_MAX); })),
        offsets_(per_row([&](int row) { return -max_logits_[row]; })),
        scale_(scale) {}

  /// For a max that the caller keeps. Such exponents cannot be centred.
  QK_DEVICE static Exponents from_max(PerRow max, PerRow scale) {
    Exponents exponents(max, {1, 1});
    exponents.scale_ = scale;
    return exponents;
  }

  /// As a logit.
  QK_DEVICE float max(int row) const { return max_logits_[row]; }

  /// The exponent, times `factor`, plus `addend`, in one multiply-add.
  QK_DEVICE float of(float score, int row, float factor = 1, float addend = 0) const {
    return fmaf(score, scale_[row] * factor, fmaf(offsets_[row], factor, addend));
  }

  QK_DEVICE float offset(int row) const { return offsets_[row]; }

  /// Whether the max is so large that its own rounding error would show in the exponents.
  QK_DEVICE bool is_far(int row) const { return fabsf(max_logits_[row]) > near_limit; }
  QK_DEVICE bool needs_centering() const {
    return fmaxf(fabsf(max_logits_[0]), fabsf(max_logits_[1])) > near_limit;
  }

  template <int columns>
  QK_DEVICE void center(Accumulator<columns>& scores) {
    const PerRow shifts =
        per_row([&](int row) { return is_far(row) ? fmaxf(max_scores_[row], -FLT_MAX) : 0.0F; });
    scores.for_each([&](float& score, int row, int) { score -= shifts[row]; });
    offsets_ = per_row([&](int row) { return is_far(row) ? 0.0F : offsets_[row]; });
  }

 private:
  static constexpr float near_limit = 512.0F;

  PerRow max_scores_;
  PerRow max_logits_;
  PerRow offsets_;
  PerRow scale_;
};

/// The rows' state over the keys so far, with P relative to 2^max.
template <int columns>
struct RunningState {
  Accumulator<columns> output{};
  PerRow sum{};  ///< Over the thread's own columns, except in FastSoftmax.
  PerRow max{-FLT_MAX, -FLT_MAX};

  /// Returns the factors by which the output and the sum shrank.
  QK_DEVICE PerRow rescale(PerRow new_max) {
    const PerRow factors = per_row([&](int row) { return fast_exp2(max[row] - new_max[row]); });
    output.for_each([&](float& value, int row, int) { value *= factors[row]; });
    sum = sum * factors;
    max = new_max;
    return factors;
  }
};

}  // namespace quantkernels::gpu::hopper::attention
