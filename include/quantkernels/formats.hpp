// The narrow floating-point formats as scalar types, for host and device code.
// `Format::from(x)` is the definition of a cast that every kernel matches bit for bit.
#pragma once

#include <cstdint>

#include "quantkernels/dtype.hpp"

#if defined(__CUDACC__) || defined(__HIP__)
#define QK_HOST_DEVICE __attribute__((host)) __attribute__((device))
#else
#define QK_HOST_DEVICE
#endif

namespace quantkernels {
namespace detail {

template <class To, class From>
QK_HOST_DEVICE inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

inline constexpr std::uint32_t fp32_sign = 0x80000000U;
inline constexpr std::uint32_t fp32_infinity = 0x7F800000U;
inline constexpr std::uint32_t fp32_nan = 0x7FC00000U;

/// The exponent and mantissa fields of a binary format with subnormals and no upper limit.
template <int mantissa_bits, int bias>
struct Magnitude {
  static constexpr int dropped_bits = 23 - mantissa_bits;
  static constexpr std::uint32_t rebias = (127U - bias) << 23U;
  // The fp32 number whose last place is worth the format's smallest subnormal.
  static constexpr std::uint32_t subnormal_anchor = (128U - bias + dropped_bits) << 23U;

  /// Rounds the bits of a non-negative fp32 number to nearest, ties to even.
  QK_HOST_DEVICE static std::uint32_t encode(std::uint32_t bits) {
    if (bias != 127 && bits < rebias + (1U << 23U)) {
      const float sum = bit_cast<float>(bits) + bit_cast<float>(+subnormal_anchor);
      return bit_cast<std::uint32_t>(sum) - subnormal_anchor;
    }
    const std::uint32_t odd = (bits >> dropped_bits) & 1U;
    return (bits - rebias + (1U << (dropped_bits - 1)) - 1U + odd) >> dropped_bits;
  }

  QK_HOST_DEVICE static std::uint32_t decode(std::uint32_t code) {
    if (code >= (1U << mantissa_bits)) return (code << dropped_bits) + rebias;
    const float anchor = bit_cast<float>(+subnormal_anchor);
    return bit_cast<std::uint32_t>(bit_cast<float>(subnormal_anchor + code) - anchor);
  }
};

}  // namespace detail

/// IEEE binary16. Overflow gives infinity.
struct Fp16 {
  static constexpr DType dtype = DType::fp16;
  std::uint16_t bits;

  QK_HOST_DEVICE static Fp16 from(float value) {
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & ~detail::fp32_sign;
    if (size > detail::fp32_infinity) return {0x7FFF};
    const std::uint32_t code = detail::Magnitude<10, 15>::encode(size);
    return {static_cast<std::uint16_t>((wide >> 16U & 0x8000U) | (code < 0x7C00 ? code : 0x7C00))};
  }

  QK_HOST_DEVICE explicit operator float() const {
    const std::uint32_t code = bits & 0x7FFFU;
    const std::uint32_t size = code >= 0x7C00 ? detail::fp32_infinity | code << 13U
                                              : detail::Magnitude<10, 15>::decode(code);
    return detail::bit_cast<float>((bits & 0x8000U) << 16U | size);
  }
};

/// bfloat16. Overflow gives infinity.
struct Bf16 {
  static constexpr DType dtype = DType::bf16;
  std::uint16_t bits;

  QK_HOST_DEVICE static Bf16 from(float value) {
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & ~detail::fp32_sign;
    if (size > detail::fp32_infinity) return {0x7FFF};
    const std::uint32_t code = detail::Magnitude<7, 127>::encode(size);
    return {static_cast<std::uint16_t>((wide >> 16U & 0x8000U) | code)};
  }

  QK_HOST_DEVICE explicit operator float() const {
    return detail::bit_cast<float>(std::uint32_t{bits} << 16U);
  }
};

/// OCP FP8 E4M3. Overflow and infinity give the largest finite value.
struct E4M3 {
  static constexpr DType dtype = DType::e4m3;
  static constexpr float largest = 448.0F;
  std::uint8_t bits;

  QK_HOST_DEVICE static E4M3 from(float value) {
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & ~detail::fp32_sign;
    if (size > detail::fp32_infinity) return {0x7F};
    const std::uint32_t code = detail::Magnitude<3, 7>::encode(size);
    return {static_cast<std::uint8_t>((wide >> 24U & 0x80U) | (code < 0x7E ? code : 0x7E))};
  }

  QK_HOST_DEVICE explicit operator float() const {
    const std::uint32_t code = bits & 0x7FU;
    const std::uint32_t size =
        code == 0x7F ? detail::fp32_nan : detail::Magnitude<3, 7>::decode(code);
    return detail::bit_cast<float>((bits & 0x80U) << 24U | size);
  }
};

/// `T::from(value)`, and for fp32 the value itself, so that one template serves every type.
template <class T>
QK_HOST_DEVICE inline T round_to(float value) {
  if constexpr (dtype_of<T> == DType::fp32) {
    return value;
  } else {
    return T::from(value);
  }
}

}  // namespace quantkernels
