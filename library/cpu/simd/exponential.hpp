// The exponential function, for softmax.
#pragma once

#include <cstdint>
#include <numbers>

#include "cpu/simd/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline simd {
inline namespace HWY_NAMESPACE {

/// e^x for x <= 0, to about 3e-7. It is exactly 1 at 0, 0 in place of a subnormal, and keeps NaN.
HWY_INLINE Floats exp_nonpositive(Floats x) {
  const FloatTag tag;
  const Floats log2_e = hn::Set(tag, std::numbers::log2e_v<float>);
  // Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
  const Floats rounder = hn::Set(tag, 0x1.8p23F + 127.0F);
  const Floats rounded = hn::MulAdd(x, log2_e, rounder);
  const Floats fraction = hn::MulSub(x, log2_e, hn::Sub(rounded, rounder));
  const Floats whole_power =
      hn::BitCast(tag, hn::ShiftLeft<23>(hn::BitCast(TagOf<std::uint32_t>(), rounded)));

  // The minimax polynomial for 2^fraction between -1/2 and 1/2.
  Floats power = hn::Set(tag, 0.0013264727F);
  power = hn::MulAdd(power, fraction, hn::Set(tag, 0.009671513F));
  power = hn::MulAdd(power, fraction, hn::Set(tag, 0.055507336F));
  power = hn::MulAdd(power, fraction, hn::Set(tag, 0.24022242F));
  power = hn::MulAdd(power, fraction, hn::Set(tag, 0.693147F));
  power = hn::MulAdd(power, fraction, hn::Set(tag, 1.0F));
  // Far below the cut-off, both factors are arbitrary bits.
  const auto vanishes = hn::Lt(x, hn::Set(tag, -87.0F));
  return hn::IfThenZeroElse(vanishes, hn::Mul(power, whole_power));
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline simd
HWY_AFTER_NAMESPACE();
