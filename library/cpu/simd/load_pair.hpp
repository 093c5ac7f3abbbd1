// Two vectors of fp32 from any narrower type, for the operands of products.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/simd/convert.hpp"
#include "cpu/simd/formats.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline simd {
inline namespace HWY_NAMESPACE {

/// `load_pair` leaves out this factor. The caller applies it once, to the sum.
template <class T>
inline constexpr float pair_factor = 1.0F;

/// Two adjacent vectors, by the shortest route. A NaN's payload is unspecified.
template <class T>
HWY_INLINE std::array<Floats, 2> load_pair(const T* from) {
  return {load(from), load(from + lanes)};
}

#if QK_HAS_VECTORS
template <>
inline constexpr float pair_factor<E4M3> = e4m3_as_fp16_divisor;

HWY_INLINE std::array<Floats, 2> load_pair(const E4M3* from) {
  const TagOf<std::int16_t> half;
  const auto codes = e4m3_as_fp16(hn::ScalableTag<std::int16_t>(), from);
  return {widen_fp16(hn::LowerHalf(half, codes)), widen_fp16(hn::UpperHalf(half, codes))};
}

HWY_INLINE std::array<Floats, 2> load_pair(const Fp16* from) {
  const TagOf<std::uint16_t> half;
  return {widen_fp16(hn::LoadU(half, &from->bits)), widen_fp16(hn::LoadU(half, &from[lanes].bits))};
}

HWY_INLINE std::array<Floats, 2> load_pair(const std::int8_t* from) {
  const auto* codes = reinterpret_cast<const std::uint8_t*>(from);
  return {decode<std::int8_t>(codes), decode<std::int8_t>(codes + lanes)};
}

/// An e5m2 code is the upper half of an fp16.
HWY_INLINE std::array<Floats, 2> load_pair(const E5M2* from) {
  const hn::ScalableTag<std::uint16_t> tag;
  const TagOf<std::uint16_t> half;
  const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, decltype(tag)>(), &from->bits);
  const auto codes = hn::ShiftLeft<8>(hn::PromoteTo(tag, bytes));
  return {widen_fp16(hn::LowerHalf(half, codes)), widen_fp16(hn::UpperHalf(half, codes))};
}

template <class Format>
HWY_INLINE Floats load_fnuz(const Format* from) {
  constexpr int mantissa = Format::mantissa_bits;
  constexpr float smallest = 1.0F / (1 << (Format::bias + mantissa - 1));
  const Ints codes = hn::PromoteTo(IntTag(), hn::LoadU(TagOf<std::uint8_t>(), &from->bits));
  const Ints size = hn::And(codes, ints(0x7F));
  const Ints normal = hn::Add(hn::ShiftLeft<23 - mantissa>(size), ints((127 - Format::bias) << 23));
  const Ints subnormal = as_ints(hn::Mul(hn::ConvertTo(FloatTag(), size), floats(smallest)));
  const Ints value = hn::OrAnd(hn::IfThenElse(hn::Lt(size, ints(1 << mantissa)), subnormal, normal),
                               hn::ShiftLeft<24>(codes), ints(detail::fp32_sign));
  return as_floats(
      hn::IfThenElse(hn::Eq(codes, ints(Format::nan_code)), ints(detail::fp32_nan), value));
}

HWY_INLINE std::array<Floats, 2> load_pair(const E4M3Fnuz* from) {
  return {load_fnuz(from), load_fnuz(from + lanes)};
}

HWY_INLINE std::array<Floats, 2> load_pair(const E5M2Fnuz* from) {
  return {load_fnuz(from), load_fnuz(from + lanes)};
}

#endif

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline simd
HWY_AFTER_NAMESPACE();
