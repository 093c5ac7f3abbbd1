// Loads of fp32, fp16, bf16 and e4m3 as fp32 vectors, and stores as fp32, fp16 and bf16.
// Each gives the bits that formats.hpp defines, and none needs an aligned pointer.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "cpu/simd/simd.hpp"
#include "quantkernels/formats.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline simd {
inline namespace HWY_NAMESPACE {

HWY_INLINE Floats load(const float* from) { return hn::LoadU(FloatTag(), from); }

HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, FloatTag(), to); }

#if QK_HAS_VECTORS

/// Reads 16-bit lanes as fp16 numbers. A signalling NaN becomes quiet.
template <class Codes>
HWY_INLINE Floats widen_fp16(Codes codes) {
  return hn::PromoteTo(FloatTag(), hn::BitCast(TagOf<hwy::float16_t>(), codes));
}

/// What `e4m3_as_fp16` divides by: two to the difference of the formats' biases.
inline constexpr float e4m3_as_fp16_divisor = 256.0F;

/// Reads one e4m3 code for each int16 lane of `tag`, and moves its fields to those of an fp16.
template <class Tag>
HWY_INLINE hn::Vec<Tag> e4m3_as_fp16(Tag tag, const E4M3* from) {
  const auto codes =
      hn::LoadU(hn::Rebind<std::int8_t, Tag>(), reinterpret_cast<const std::int8_t*>(from));
  const auto fields = hn::ShiftLeft<7>(hn::PromoteTo(tag, codes));
  // The top exponent bit now repeats the sign. It must be set for NaN alone, which is the one code
  // that carries into that bit when 1 is added.
  const auto carried = hn::Add(fields, hn::Set(tag, 0x80));
  return hn::Xor(fields, hn::And(carried, hn::Set(tag, 0x4000)));
}

HWY_INLINE Floats load(const E4M3* from) {
  const FloatTag tag;
  const Floats values = hn::Mul(widen_fp16(e4m3_as_fp16(TagOf<std::int16_t>(), from)),
                                hn::Set(tag, e4m3_as_fp16_divisor));
  const Floats payload = hn::BitCast(tag, hn::Set(TagOf<std::uint32_t>(), 0x003FFFFF));
  return hn::AndNot(hn::IfThenElseZero(hn::IsNaN(values), payload), values);
}

HWY_INLINE Floats load(const Fp16* from) {
  const TagOf<std::uint32_t> words;
  const auto codes = hn::LoadU(TagOf<std::uint16_t>(), &from->bits);
  const Floats values = widen_fp16(codes);
  const auto added_quiet_bit =
      hn::AndNot(hn::ShiftLeft<13>(hn::PromoteTo(words, codes)), hn::Set(words, 0x00400000));
  return hn::AndNot(hn::IfThenElseZero(hn::IsNaN(values), hn::BitCast(FloatTag(), added_quiet_bit)),
                    values);
}

HWY_INLINE Floats load(const Bf16* from) {
  const auto codes = hn::LoadU(TagOf<std::uint16_t>(), &from->bits);
  return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(TagOf<std::uint32_t>(), codes)));
}

HWY_INLINE void store(Floats values, Fp16* to) {
  const TagOf<std::uint16_t> halves;
  const Floats nan = hn::BitCast(FloatTag(), hn::Set(TagOf<std::uint32_t>(), 0x7FFFFFFF));
  const auto rounded =
      hn::DemoteTo(TagOf<hwy::float16_t>(), hn::IfThenElse(hn::IsNaN(values), nan, values));
  hn::StoreU(hn::BitCast(halves, rounded), halves, &to->bits);
}

HWY_INLINE void store(Floats values, Bf16* to) {
  const TagOf<std::uint32_t> words;
  const TagOf<std::uint16_t> halves;
  const auto bits = hn::BitCast(words, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(words, 0x7FFF)), odd));
  const auto codes =
      hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Set(words, 0x7FFF), rounded);
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(TagOf<std::int32_t>(), codes)), halves, &to->bits);
}

#else

template <class T>
HWY_INLINE Floats load(const T* from) {
  std::array<float, lanes> values{};
  for (int lane = 0; lane < lanes; ++lane) values[lane] = static_cast<float>(from[lane]);
  return load(values.data());
}

template <class T>
HWY_INLINE void store(Floats values, T* to) {
  std::array<float, lanes> wide{};
  store(values, wide.data());
  for (int lane = 0; lane < lanes; ++lane) to[lane] = T::from(wide[lane]);
}

#endif

/// Reads `count` elements, from 0 to `lanes`. The other lanes are 0.
template <class T>
HWY_INLINE Floats load_first(const T* from, int count) {
  std::array<T, lanes> elements{};
  std::memcpy(elements.data(), from, count * sizeof(T));
  return load(elements.data());
}

/// Writes `count` elements, from 0 to `lanes`.
template <class T>
HWY_INLINE void store_first(Floats values, T* to, int count) {
  std::array<T, lanes> elements{};
  store(values, elements.data());
  std::memcpy(to, elements.data(), count * sizeof(T));
}

/// Casts `count` adjacent elements by way of fp32.
template <class From, class To>
void convert(const From* from, To* to, std::int64_t count) {
  std::int64_t done = 0;
  for (; done + lanes <= count; done += lanes) store(load(from + done), to + done);
  if (const int rest = static_cast<int>(count - done); rest > 0) {
    store_first(load_first(from + done, rest), to + done, rest);
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline simd
HWY_AFTER_NAMESPACE();
