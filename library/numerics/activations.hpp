// SiLU and GELU from correctly rounded operations alone, so that every back end gives the same
// bits.
//
// `Math` supplies `Value` (a float or a vector of them), `splat`, `fma`, `min`, `max`, `abs`,
// `if_negative(x, yes, no)` and `shift_to_exponent(x)`, which moves x's bits 23 places left.
#pragma once

#include <cstdint>

#include "quantkernels/formats.hpp"
#include "quantkernels/quantize.hpp"

namespace quantkernels::inline numerics {

struct ScalarMath {
  using Value = float;

  QK_HOST_DEVICE static float splat(float value) { return value; }
  QK_HOST_DEVICE static float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
  QK_HOST_DEVICE static float min(float a, float b) { return __builtin_fminf(a, b); }
  QK_HOST_DEVICE static float max(float a, float b) { return __builtin_fmaxf(a, b); }
  QK_HOST_DEVICE static float abs(float x) { return __builtin_fabsf(x); }
  QK_HOST_DEVICE static float if_negative(float x, float yes, float no) { return x < 0 ? yes : no; }
  QK_HOST_DEVICE static float shift_to_exponent(float x) {
    return detail::bit_cast<float>(detail::bit_cast<std::uint32_t>(x) << 23U);
  }
};

template <class Math>
struct Activations {
  using Value = typename Math::Value;

  template <Activation activation>
  QK_HOST_DEVICE static Value apply(Value x) {
    const Value size = Math::abs(x);
    if constexpr (activation == Activation::silu) {
      return x * sigmoid(x, exp2(size * Math::splat(-log2_e)));
    } else if constexpr (activation == Activation::gelu_tanh) {
      // (1 + tanh(u)) / 2 is the sigmoid of 2u.
      constexpr float slope = -1.59576912F * log2_e;
      return x * sigmoid(x, exp2(size * polynomial(size * size, slope, slope * 0.044715F)));
    } else {
      // A minimax fit of log2 of the normal distribution's tail, which underflows before 13.5.
      const Value tail =
          exp2(polynomial(Math::min(size, Math::splat(13.5F)), -1.0F, -1.15112507F, -0.459035933F,
                          -0.0529915728F, 7.72349583e-3F, -5.94199752e-4F, -1.76024514e-5F,
                          8.34269213e-6F, -6.70565953e-7F, 1.80541999e-8F));
      return x * Math::if_negative(x, tail, Math::splat(1.0F) - tail);
    }
  }

  /// gpt-oss's gated activation.
  QK_HOST_DEVICE static Value clamped_swiglu(Value gate, Value up) {
    const Value limit = Math::splat(7.0F);
    const Value least = Math::splat(-7.0F);
    // Unlike `min` and `max`, these keep a NaN.
    gate = Math::if_negative(limit - gate, limit, gate);
    up = Math::if_negative(limit - up, limit, Math::if_negative(up - least, least, up));
    const Value decay = exp2(Math::abs(gate) * Math::splat(-1.702F * log2_e));
    return (up + Math::splat(1.0F)) * (gate * sigmoid(gate, decay));
  }

 private:
  static constexpr float log2_e = 1.44269504F;

  /// Coefficients go from the constant upward.
  template <class... Higher>
  QK_HOST_DEVICE static Value polynomial(Value x, float constant, Higher... higher) {
    if constexpr (sizeof...(higher) == 0) {
      return Math::splat(constant);
    } else {
      return Math::fma(polynomial(x, higher...), x, Math::splat(constant));
    }
  }

  /// For a power that is not positive; 0 from -126.5 down. The last product is exact, so a
  /// compiler that fuses it with a later sum changes nothing.
  QK_HOST_DEVICE static Value exp2(Value power) {
    const Value clamped = Math::max(power, Math::splat(-127.0F));
    const Value anchor = Math::splat(0x1.8p23F + 127.0F);
    const Value biased_whole = clamped + anchor;
    const Value fraction = clamped - (biased_whole - anchor);
    return Math::shift_to_exponent(biased_whole) * polynomial(fraction, 1.0F, 0.693147004F,
                                                              0.240222424F, 0.0555073358F,
                                                              9.67151765e-3F, 1.32647424e-3F);
  }

  /// The sigmoid of a number z with x's sign, given exp(-|z|).
  QK_HOST_DEVICE static Value sigmoid(Value x, Value decay) {
    const Value one = Math::splat(1.0F);
    const Value negated_sum = Math::splat(-1.0F) - decay;
    // 1 / (1 + decay) to 1%, and then two of Newton's steps.
    Value inverse = polynomial(negated_sum, 70.0F / 33, 16.0F / 11, 32.0F / 99);
    inverse = Math::fma(Math::fma(negated_sum, inverse, one), inverse, inverse);
    inverse = Math::fma(Math::fma(negated_sum, inverse, one), inverse, inverse);
    return inverse * Math::if_negative(x, decay, one);
  }
};

}  // namespace quantkernels::inline numerics
