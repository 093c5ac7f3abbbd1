// From a row's QK scores to its logits: scales, score modifiers and the mask.
#pragma once

#include <algorithm>

#include "cpu/attention/keys.hpp"
#include "cpu/attention/softmax.hpp"
#include "cpu/simd/formats.hpp"
#include "formats/chosen_type.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

/// What a row's logits depend on, besides the keys.
struct RowLogits {
  int query;
  int head;
  KeyRange unmasked;
  float scale;  ///< The softmax's and the query's.
  float shift;  ///< Restores the logit of K's mean, which was subtracted before quantising.
};

/// cap × tanh(logits / cap)
HWY_INLINE Floats soft_cap(Floats logits, float cap) {
  const Floats one = floats(1);
  const Floats x = hn::Mul(logits, floats(1 / cap));
  const Floats decay = exp_nonpositive(hn::Mul(hn::Abs(x), floats(-2)));
  // Near 0, where 1 - decay cancels, a Padé approximant takes over.
  const auto is_small = hn::Lt(hn::Abs(x), one);
  const Floats square = hn::Mul(x, x);
  const Floats odd =
      hn::MulAdd(hn::MulAdd(square, floats(1.0F / 945), floats(1.0F / 9)), square, one);
  const Floats even =
      hn::MulAdd(hn::MulAdd(square, floats(1.0F / 63), floats(4.0F / 9)), square, one);
  const Floats far = hn::CopySign(hn::Mul(hn::Sub(one, decay), floats(cap)), x);
  return hn::Div(hn::IfThenElse(is_small, hn::Mul(logits, odd), far),
                 hn::IfThenElse(is_small, even, hn::Add(one, decay)));
}

class LogitMaker {
 public:
  LogitMaker(const AttentionProblem& problem, const Sequence& sequence)
      : problem_(problem), sequence_(sequence), has_modifiers_(problem.has_score_modifiers()) {}

  /// Replaces the scores of `keys`, rounded up to whole vectors, and returns the largest logit.
  HWY_INLINE float make(const RowLogits& row, KeyRange keys, const float* key_scales,
                        float* scores) {
    const int count = keys.end - keys.begin;
    const KeyRange unmasked{std::clamp(row.unmasked.begin - keys.begin, 0, count),
                            std::clamp(row.unmasked.end - keys.begin, 0, count)};
    const Floats scale = floats(row.scale);
    const Floats shift = floats(row.shift);
    const auto scaled = [&](int key) HWY_ATTR {
      return hn::MulAdd(hn::Mul(load(scores + key), load(key_scales + key)), scale, shift);
    };
    if (!has_modifiers_) return store_visible(count, unmasked, scaled, scores);

    const bool has_bias = problem_.bias.is_present();
    if (has_bias) read_bias(row, keys.begin, unmasked);
    const PerHead& slopes = problem_.alibi_slopes;
    const float slope = slopes.is_present ? slopes.at(sequence_.index, row.head) : 0;
    const int first_ahead = keys.begin - row.query - sequence_.diagonal;
    const Floats steps = hn::Iota(FloatTag(), 0);
    const auto modified = [&](int key) HWY_ATTR {
      Floats logits = scaled(key);
      if (problem_.softcap != 0) logits = soft_cap(logits, problem_.softcap);
      if (has_bias) logits = hn::Add(logits, load(bias_.data() + key));
      const Floats ahead = hn::Add(floats(static_cast<float>(first_ahead + key)), steps);
      return hn::NegMulAdd(floats(slope), hn::Abs(ahead), logits);
    };
    return store_visible(count, unmasked, modified, scores);
  }

 private:
  template <class Logits>
  static HWY_INLINE float store_visible(int count, KeyRange unmasked, const Logits& logits_at,
                                        float* to) {
    const FloatTag tag;
    const Floats masked = floats(minus_infinity);
    Floats max = masked;
    for (int key = 0; key < count; key += lanes) {
      Floats logits = logits_at(key);
      if (key < unmasked.begin || key + lanes > unmasked.end) {
        const auto is_unmasked = hn::AndNot(hn::FirstN(tag, std::max(unmasked.begin - key, 0)),
                                            hn::FirstN(tag, std::max(unmasked.end - key, 0)));
        logits = hn::IfThenElse(is_unmasked, logits, masked);
      }
      store(logits, to + key);
      max = hn::Max(max, logits);
    }
    return hn::GetLane(hn::MaxOfLanes(tag, max));
  }

  /// `unmasked` counts from `first_key`.
  HWY_NOINLINE void read_bias(const RowLogits& row, int first_key, KeyRange unmasked) {
    const LogitBias& bias = problem_.bias;
    if (bias.key_stride != 1) {
      for (int key = unmasked.begin; key < unmasked.end; ++key) {
        bias_[key] = bias.at(sequence_.index, row.head, row.query, first_key + key);
      }
      return;
    }
    if (bias.type == DType::boolean) {
      const MaskByte* mask = bias.row<MaskByte>(sequence_.index, row.head, row.query) + first_key;
      std::transform(mask + unmasked.begin, mask + unmasked.end, bias_.data() + unmasked.begin,
                     [](MaskByte byte) { return static_cast<float>(byte); });
    }
    with_built_type<float, Fp16, Bf16>(bias.type, [&]<class T>() HWY_ATTR {
      convert(bias.row<T>(sequence_.index, row.head, row.query) + first_key + unmasked.begin,
              bias_.data() + unmasked.begin, unmasked.end - unmasked.begin);
    });
  }

  const AttentionProblem& problem_;
  const Sequence& sequence_;
  bool has_modifiers_;
  PerKey<float> bias_{};
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
