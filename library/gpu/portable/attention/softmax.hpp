// The online softmax of one wave's rows.
#pragma once

#include <limits>
#include <type_traits>

#include "gpu/arch/exponential.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/common/online_softmax.hpp"
#include "gpu/portable/attention/keys.hpp"
#include "gpu/portable/attention/mma.hpp"

namespace quantkernels::gpu::portable::attention {

template <class Shape>
class LazySoftmax;

template <class Shape>
class Softmax {
  friend LazySoftmax<Shape>;
  using Instruction = Shape::ValueInstruction;
  using Element = Instruction::Element;
  using Operand = ProbabilityOperand<Shape>;
  static constexpr int lane_rows = Shape::Logits::lane_rows;

  /// FP8 has too little range for a long tail behind one large logit, so its P is relative to each
  /// tile's own max.
  static constexpr bool uses_tile_max = is_fp8<Element>;
  /// The largest P is 2^headroom, which leaves the type's range to the others.
  static constexpr int headroom = std::is_same_v<Element, Fp16>       ? 14
                                  : std::is_same_v<Element, E4M3>     ? 8
                                  : std::is_same_v<Element, E4M3Fnuz> ? 7
                                                                      : 0;
  static constexpr float largest_probability = 1 << headroom;
  /// V's scales take the headroom out of PV, which could otherwise overflow.
  static constexpr int dropped_headroom = Shape::has_value_scales ? headroom : 0;
  static constexpr float unit = 1.0F / (1 << dropped_headroom);

 public:
  using Logits = Shape::Logits;

  using TileState = TileScales;  ///< V's

  /// Factors that bring the earlier tiles' accumulators, and this tile's, to the running max.
  struct Rescaling {
    float decay[lane_rows];
    float gain[lane_rows];
  };

  struct Probabilities {
    Operand operand;
    Rescaling rescaling;
  };

  QK_DEVICE explicit Softmax(const AttentionProblem& problem) : problem_(problem) {
    QK_UNROLL for (float& max : max_) max = lowest_float;
  }

  QK_DEVICE Probabilities update(Logits& logits, const TileState& values) {
    Rescaling rescaling = exponentiate(logits);
    if (needs_exact_sums()) add_to_exact_sums(logits, rescaling);
    // Summing P after it is rounded makes a constant V come back exactly.
    if (Shape::has_value_scales && values.vary) {
      add_to_sums(Operand(logits), rescaling);
      fold_scales(logits, values.of_keys, rescaling);
    }
    const Operand operand(logits);
    if (!Shape::has_value_scales || !values.vary) {
      add_to_sums(operand, rescaling);
      if constexpr (Shape::has_value_scales) {
        QK_UNROLL for (float& gain : rescaling.gain) gain *= values.first * unit;
      }
    }
    return {operand, rescaling};
  }

  /// For 16-bit operands. The rows' sums count what is dropped too.
  template <class Mask>
  QK_DEVICE Probabilities update_and_drop(Logits& logits, const Mask& mask) {
    Rescaling rescaling = exponentiate(logits);
    add_to_sums(Operand(logits), rescaling);
    mask.apply(logits, Shape::first_row_of_wave());
    QK_UNROLL for (float& gain : rescaling.gain) gain *=
        static_cast<float>(problem_.dropout.keep_scale);
    return {Operand(logits), rescaling};
  }

  QK_DEVICE void set_nan() {
    QK_UNROLL for (float& sum : sum_) sum = std::numeric_limits<float>::quiet_NaN();
  }

  /// In the units of PV.
  QK_DEVICE SoftmaxRow row(int i) const { return {max_[i] + dropped_headroom, sum_[i] * unit}; }

  /// The ratio of a row's sum before rounding to that after, where LSE or a sink would show it.
  QK_DEVICE float exact_ratio(int i) const {
    if (!needs_exact_sums()) return 1.0F;
    const float sum =
        reduce_across_row<Instruction>(exact_sum_[i], [](float a, float b) { return a + b; });
    return sum_[i] == 0.0F ? 1.0F : sum / sum_[i];
  }

 private:
  /// Passes over NaN, which reaches the result through its P.
  QK_DEVICE static float larger(float a, float b) { return __builtin_fmaxf(a, b); }

  template <class ValueAt>
  QK_DEVICE static float row_max(ValueAt value_at) {
    float max = value_at(0);
    QK_UNROLL for (int j = 1; j < Logits::lane_columns; ++j) max = larger(max, value_at(j));
    return reduce_across_row<Instruction>(max, [](float a, float b) { return larger(a, b); });
  }

  /// From 2^23 on, the subtraction could round to more headroom than the type has.
  QK_DEVICE static float less_headroom(float max) {
    return __builtin_fabsf(max) < 0x1p23F ? max - headroom : max;
  }

  QK_DEVICE Rescaling exponentiate(Logits& logits) {
    Rescaling rescaling;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const float tile_max = less_headroom(row_max([&](int j) { return logits(i, j); }));
      const float max = larger(max_[i], tile_max);
      const float reference = uses_tile_max ? larger(tile_max, lowest_float) : max;
      rescaling.decay[i] = fast_exp2(max_[i] - max);
      rescaling.gain[i] = uses_tile_max ? fast_exp2(reference - max) : 1.0F;
      max_[i] = max;
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
        logits(i, j) = fast_exp2(logits(i, j) - reference);
      }
    }
    return rescaling;
  }

  /// Multiplies P by V's scales, and brings each row's largest back to the top of the type's range.
  QK_DEVICE static void fold_scales(Logits& p, const float* scales, Rescaling& rescaling) {
    const float* own = scales + Logits::first_column();
    for_each_logit(p, [&](float& value, int, int column) { value *= own[column] * unit; });
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const float largest = row_max([&](int j) { return __builtin_fabsf(p(i, j)); });
      const float gain = larger(largest / largest_probability, 0x1p-126F);
      const float inverse = fast_reciprocal(gain);
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) p(i, j) *= inverse;
      rescaling.gain[i] *= gain;
    }
  }

  /// Over a few keys, the sum of P in FP8 is too far off for these.
  QK_DEVICE bool needs_exact_sums() const {
    return uses_tile_max && ((problem_.lse.data != nullptr) | problem_.sinks.is_present);
  }

  QK_DEVICE void add_to_exact_sums(const Logits& p, const Rescaling& rescaling) {
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      float sum = p(i, 0);
      QK_UNROLL for (int j = 1; j < Logits::lane_columns; ++j) sum += p(i, j);
      exact_sum_[i] = __builtin_fmaf(exact_sum_[i], rescaling.decay[i], sum * rescaling.gain[i]);
    }
  }

  QK_DEVICE void add_to_sums(const Operand& p, const Rescaling& rescaling) {
    const auto sums = p.row_sums();
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      sum_[i] = __builtin_fmaf(sum_[i], rescaling.decay[i], sums(i, 0) * rescaling.gain[i]);
    }
  }

  const AttentionProblem& problem_;
  float max_[lane_rows];
  float sum_[lane_rows]{};
  float exact_sum_[lane_rows]{};  ///< This lane's part of the sum before rounding.
};

}  // namespace quantkernels::gpu::portable::attention
