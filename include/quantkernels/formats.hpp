// The narrow floating-point formats as scalar types, for host and device code.
// `Format::from(x)` is the definition of a cast that every kernel matches bit for bit.
#pragma once

#include <cstdint>
#include <string_view>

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
  __builtin_memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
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
  // The fp32 number whose ulp is the format's smallest subnormal.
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

/// The nearest integer within the limits, ties to even, in the result's low bits. NaN gives 0.
QK_HOST_DEVICE inline std::uint32_t round_to_integer(float value, float least, float most) {
  if ((bit_cast<std::uint32_t>(value) & ~fp32_sign) > fp32_infinity) return 0;
  // At this magnitude fp32 holds only integers.
  constexpr float anchor = 0x1.8p23F;
  return bit_cast<std::uint32_t>((value < least ? least : value > most ? most : value) + anchor);
}

/// Which codes of an FP8 format are not numbers.
enum class Specials {
  nan_only,  ///< The largest magnitude is NaN.
  ieee,      ///< The largest exponent holds infinity and NaN.
  fnuz,      ///< What would be -0 is NaN.
};

template <DType type, int mantissa, int exponent_bias, Specials special_codes>
struct Float8 {
  static constexpr DType dtype = type;
  static constexpr int mantissa_bits = mantissa;
  static constexpr int bias = exponent_bias;
  static constexpr bool is_fnuz = special_codes == Specials::fnuz;
  static constexpr bool has_infinity = special_codes == Specials::ieee;
  static constexpr std::uint8_t nan_code = is_fnuz ? 0x80 : 0x7F;
  static constexpr std::uint8_t largest_code = is_fnuz ? 0x7F : has_infinity ? 0x7B : 0x7E;
  static constexpr float largest = ((1 << mantissa) + largest_code % (1 << mantissa))
                                   << ((largest_code >> mantissa) - bias - mantissa);
  std::uint8_t bits;

  QK_HOST_DEVICE static Float8 from(float value) {
    const auto wide = bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & ~fp32_sign;
    if (size > fp32_infinity) return {nan_code};
    const std::uint32_t code = Magnitude<mantissa, bias>::encode(size);
    const std::uint32_t sign = is_fnuz && code == 0 ? 0U : wide >> 24U & 0x80U;
    return {static_cast<std::uint8_t>(sign | (code < largest_code ? code : +largest_code))};
  }

  QK_HOST_DEVICE explicit operator float() const {
    if (is_fnuz && bits == nan_code) return bit_cast<float>(+fp32_nan);
    const std::uint32_t code = bits & 0x7FU;
    const std::uint32_t special = has_infinity && code == 0x7C ? +fp32_infinity : +fp32_nan;
    const std::uint32_t size =
        code > largest_code ? special : Magnitude<mantissa, bias>::decode(code);
    return bit_cast<float>((bits & 0x80U) << 24U | size);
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

// The FP8 formats round to nearest, ties to even. Overflow and infinity give `largest`.
using E4M3 = detail::Float8<DType::e4m3, 3, 7, detail::Specials::nan_only>;
using E5M2 = detail::Float8<DType::e5m2, 2, 15, detail::Specials::ieee>;
using E4M3Fnuz = detail::Float8<DType::e4m3fnuz, 3, 8, detail::Specials::fnuz>;
using E5M2Fnuz = detail::Float8<DType::e5m2fnuz, 2, 16, detail::Specials::fnuz>;

/// HiFloat8 (arXiv 2409.16626): sign, prefix, exponent, mantissa. The prefix gives the exponent's
/// width, so precision tapers away from 1. Overflow and infinity give `largest`.
struct HiF8 {
  static constexpr DType dtype = DType::hif8;
  static constexpr std::uint8_t nan_code = 0x80;
  static constexpr std::uint8_t largest_code = 0x6E;
  static constexpr float largest = 32768.0F;
  std::uint8_t bits;

  /// Rounds to nearest, ties away from zero.
  QK_HOST_DEVICE static HiF8 from(float value) {
    return from_bits(detail::bit_cast<std::uint32_t>(value), false);
  }

  /// Like `from` for 2^-3 <= |value| < 16. Elsewhere the value's low 14 bits are the threshold.
  QK_HOST_DEVICE static HiF8 from_hybrid(float value) {
    return from_bits(detail::bit_cast<std::uint32_t>(value), true);
  }

  /// Either cast, on an fp32 number's bits, so that it also works at compile time.
  QK_HOST_DEVICE static constexpr HiF8 from_bits(std::uint32_t wide, bool is_hybrid) {
    const std::uint32_t size = wide & ~detail::fp32_sign;
    const int exponent = static_cast<int>(size >> 23U) - 127;
    if (size > detail::fp32_infinity) return {nan_code};
    if (exponent < -23) return {0};
    std::uint32_t code = largest_code;
    if (exponent < 15) {
      // Under the smallest value, the neighbours are 0 and that value: the hidden bit is dropped.
      const int dropped = exponent == -23 ? 24 : 23 - mantissa_bits(exponent);
      const std::uint32_t significand = (size & 0x7FFFFFU) | 0x800000U;
      const std::uint32_t fraction = significand >> (dropped - 14) & 0x3FFFU;
      const bool is_nearest = !is_hybrid || mantissa_bits(exponent) == 3;
      const std::uint32_t up = fraction >= (is_nearest ? 0x2000U : size & 0x3FFFU) ? 1 : 0;
      code = exponent == -23 ? up : encode_exact(((size >> dropped) + up) << dropped);
    }
    return {static_cast<std::uint8_t>(code == 0 ? 0U : (wide >> 24U & 0x80U) | code)};
  }

  QK_HOST_DEVICE explicit operator float() const { return detail::bit_cast<float>(fp32_bits()); }

  QK_HOST_DEVICE constexpr std::uint32_t fp32_bits() const {
    const std::uint32_t sign = (bits & 0x80U) << 24U;
    const std::uint32_t code = bits & 0x7FU;
    if (code == 0) return sign == 0 ? 0U : +detail::fp32_nan;
    if (code == largest_code + 1) return sign | detail::fp32_infinity;
    if (code < 8) return sign | (127 - 23 + code) << 23U;
    const int width = code < 16 ? 0 : code < 32 ? 1 : code < 64 ? 2 : code < 96 ? 3 : 4;
    const int mantissa = width <= 2 ? 3 : 5 - width;
    const std::uint32_t hidden = (1U << width) >> 1U;
    const std::uint32_t field = code >> mantissa & ((1U << width) - 1);
    const std::uint32_t exponent = (field & hidden) != 0 ? 127 - field : 127 + hidden + field;
    return sign | exponent << 23U | (code << (23 - mantissa) & 0x7FFFFFU);
  }

  /// How many mantissa bits the values from 2^exponent up to twice that have.
  QK_HOST_DEVICE static constexpr int mantissa_bits(int exponent) {
    const int distance = exponent < 0 ? -exponent : exponent;
    return distance < 4 ? 3 : distance < 8 ? 2 : distance < 16 ? 1 : 0;
  }

 private:
  /// The code of a positive fp32 number that the format holds.
  QK_HOST_DEVICE static constexpr std::uint32_t encode_exact(std::uint32_t size) {
    const int exponent = static_cast<int>(size >> 23U) - 127;
    if (exponent < -15) return static_cast<std::uint32_t>(exponent + 23);
    const auto distance = static_cast<std::uint32_t>(exponent < 0 ? -exponent : exponent);
    const int width = distance < 2   ? static_cast<int>(distance)
                      : distance < 4 ? 2
                      : distance < 8 ? 3
                                     : 4;
    const std::uint32_t prefix =
        width < 2 ? 8U << width : 32U * static_cast<std::uint32_t>(width - 1);
    // The exponent's sign takes the place of its magnitude's leading 1.
    const std::uint32_t field = exponent < 0 ? distance : distance - ((1U << width) >> 1U);
    const int mantissa = mantissa_bits(exponent);
    return prefix | field << mantissa | (size & 0x7FFFFFU) >> (23 - mantissa);
  }
};

/// One int4 code, in the low nibble. A tensor holds two in each byte.
struct Int4 {
  static constexpr DType dtype = DType::int4;
  static constexpr float largest = 7.0F;
  std::uint8_t bits;

  /// Rounds to nearest even, saturates at -8 and 7, and takes NaN as 0.
  QK_HOST_DEVICE static Int4 from(float value) {
    return {static_cast<std::uint8_t>(detail::round_to_integer(value, -8.0F, largest) & 0xFU)};
  }

  QK_HOST_DEVICE explicit operator float() const {
    return static_cast<float>((bits & 7) - (bits & 8));
  }
};

/// One FP4 code, in the low nibble. A tensor holds two in each byte.
struct E2M1 {
  static constexpr DType dtype = DType::e2m1;
  static constexpr float largest = 6.0F;
  std::uint8_t bits;

  /// Rounds to nearest even, saturates, and takes NaN as 0.
  QK_HOST_DEVICE static E2M1 from(float value) {
    const auto wide = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = wide & ~detail::fp32_sign;
    if (size > detail::fp32_infinity) return {0};
    const std::uint32_t code = detail::Magnitude<1, 1>::encode(size);
    return {static_cast<std::uint8_t>((wide >> 28U & 8U) | (code < 7 ? code : 7))};
  }

  QK_HOST_DEVICE explicit operator float() const {
    return detail::bit_cast<float>((bits & 8U) << 28U | detail::Magnitude<1, 1>::decode(bits & 7U));
  }
};

/// A scale that is a power of two, from 2^-127 to 2^127, or NaN.
struct E8M0 {
  static constexpr DType dtype = DType::e8m0;
  static constexpr std::uint8_t nan_code = 0xFF;
  std::uint8_t bits;

  /// Rounds the magnitude up, so that the scale never clips, and saturates. Infinity gives NaN.
  QK_HOST_DEVICE static E8M0 from(float value) {
    const std::uint32_t size = detail::bit_cast<std::uint32_t>(value) & ~detail::fp32_sign;
    if (size >= detail::fp32_infinity) return {nan_code};
    const std::uint32_t code = size <= least_bits ? 0 : (size + 0x7FFFFFU) >> 23U;
    return {static_cast<std::uint8_t>(code < nan_code ? code : nan_code - 1)};
  }

  QK_HOST_DEVICE explicit operator float() const {
    const bool is_normal = bits != 0 && bits != nan_code;
    return detail::bit_cast<float>(std::uint32_t{bits} << 23U | (is_normal ? 0U : +least_bits));
  }

 private:
  /// 2^-127 in fp32, where it is subnormal. The same bit makes an infinity a NaN.
  static constexpr std::uint32_t least_bits = 0x400000U;
};

/// The default cast to any type. int8 rounds to nearest even, saturates, and takes NaN as 0.
template <class T>
QK_HOST_DEVICE inline T round_to(float value) {
  if constexpr (dtype_of<T> == DType::fp32) {
    return value;
  } else if constexpr (dtype_of<T> == DType::int8) {
    return static_cast<T>(detail::round_to_integer(value, -128.0F, 127.0F));
  } else {
    return T::from(value);
  }
}

/// "e4m3" for E4M3, and so on.
template <class T>
inline constexpr std::string_view name_of = to_string(dtype_of<T>);

/// An 8-bit or 4-bit format's largest finite value; 0 for any other type.
constexpr float largest_value(DType dtype) {
  switch (dtype) {
    case DType::e4m3: return E4M3::largest;
    case DType::e5m2: return E5M2::largest;
    case DType::e4m3fnuz: return E4M3Fnuz::largest;
    case DType::e5m2fnuz: return E5M2Fnuz::largest;
    case DType::hif8: return HiF8::largest;
    case DType::int8: return 127.0F;
    case DType::int4: return Int4::largest;
    case DType::e2m1: return E2M1::largest;
    default: return 0.0F;
  }
}

}  // namespace quantkernels
