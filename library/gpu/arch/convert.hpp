// Conversions between fp32 and narrower types, a 32-bit word at a time, first element lowest.
// Each gives what formats.hpp defines, by the target's own instructions where it has them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "formats/traits.hpp"
#include "gpu/arch/thread.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::gpu::inline arch {

template <class T>
inline constexpr int per_word = 4 / sizeof(T);

/// Whether the target being compiled converts this FP8 format in hardware.
template <class T>
inline constexpr bool is_native_fp8 =
#if defined(__gfx942__)
    std::is_same_v<T, E4M3Fnuz> || std::is_same_v<T, E5M2Fnuz>;
#elif defined(__gfx950__) || defined(__GFX12__) || __CUDA_ARCH__ >= 890
    std::is_same_v<T, E4M3> || std::is_same_v<T, E5M2>;
#else
    false;
#endif

/// Four of the eight bytes of two words, by the hexadecimal digits of `order`, lowest first.
QK_DEVICE std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t order) {
#if defined(QK_HIP)
  return __builtin_amdgcn_perm(
      high, low,
      (order & 0xFU) | (order & 0xF0U) << 4U | (order & 0xF00U) << 8U | (order & 0xF000U) << 12U);
#else
  return __byte_perm(low, high, order);
#endif
}

/// One byte of each of four words. Gathering all four bytes, a transposition, shares half the work.
QK_DEVICE std::uint32_t gather_bytes(int byte, std::uint32_t a, std::uint32_t b, std::uint32_t c,
                                     std::uint32_t d) {
  const std::uint32_t zip = byte < 2 ? 0x5140 : 0x7362;
  return pick_bytes(pick_bytes(a, b, zip), pick_bytes(c, d, zip), byte % 2 == 0 ? 0x5410 : 0x7632);
}

template <int byte>
QK_DEVICE std::uint32_t gather_bytes(std::uint32_t a, std::uint32_t b, std::uint32_t c,
                                     std::uint32_t d) {
  return gather_bytes(byte, a, b, c, d);
}

namespace conversion {

using detail::bit_cast;

QK_DEVICE std::uint32_t bits_of(float value) { return bit_cast<std::uint32_t>(value); }
QK_DEVICE bool is_nan(float value) { return value != value; }

/// An FP8 magnitude in the low byte. Adding a number 2^dropped times the value's binade makes the
/// fp32 adder round at the format's last place, for subnormals too.
template <class T>
QK_DEVICE std::uint32_t magnitude_code(float value) {
  constexpr int dropped = 23 - T::mantissa_bits;
  constexpr std::uint32_t smallest_normal = (128U - T::bias) << 23U;
  // The anchor's low byte cancels the difference between the two exponent biases.
  constexpr std::uint32_t anchor =
      (127U + dropped) << 23U | (-(smallest_normal >> dropped) & 0xFFU);
  const float size = __builtin_fminf(__builtin_fabsf(value), T::largest);
  const float binade = __builtin_fmaxf(bit_cast<float>(bits_of(size) & detail::fp32_infinity),
                                       bit_cast<float>(+smallest_normal));
  const float sum = __builtin_fmaf(binade, bit_cast<float>(+anchor), size);
  return is_nan(value) ? +T::nan_code : bits_of(sum) + (bits_of(binade) >> dropped);
}

template <class T>
QK_DEVICE std::uint32_t pack_fp8_in_software(float a, float b, float c, float d) {
  const std::uint32_t sizes = gather_bytes<0>(magnitude_code<T>(a), magnitude_code<T>(b),
                                              magnitude_code<T>(c), magnitude_code<T>(d));
  const std::uint32_t signs = gather_bytes<3>(bits_of(a), bits_of(b), bits_of(c), bits_of(d));
  // Each byte's top bit says whether it takes a sign: FNUZ's zero does not, nor the others' NaN.
  const std::uint32_t is_signed = T::is_fnuz ? sizes + 0x7F7F7F7FU : ~(sizes + 0x01010101U);
  return sizes | (signs & is_signed & 0x80808080U);
}

#if defined(QK_HIP)

template <class T>
QK_DEVICE std::uint32_t pack_native_fp8_in_range(float a, float b, float c, float d) {
  if constexpr (T::mantissa_bits == 3) {
    return __builtin_amdgcn_cvt_pk_fp8_f32(c, d, __builtin_amdgcn_cvt_pk_fp8_f32(a, b, 0, false),
                                           true);
  } else {
    return __builtin_amdgcn_cvt_pk_bf8_f32(c, d, __builtin_amdgcn_cvt_pk_bf8_f32(a, b, 0, false),
                                           true);
  }
}

/// The instruction does not saturate, and its NaN may have a sign.
template <class T>
QK_DEVICE std::uint32_t pack_native_fp8(float a, float b, float c, float d) {
  const auto clamped = [](float value) {
    return is_nan(value) ? 0.0F : __builtin_amdgcn_fmed3f(value, -T::largest, T::largest);
  };
  const auto nan = [](float value, int byte) {
    return is_nan(value) ? std::uint32_t{T::nan_code} << 8 * byte : 0U;
  };
  return pack_native_fp8_in_range<T>(clamped(a), clamped(b), clamped(c), clamped(d)) | nan(a, 0) |
         nan(b, 1) | nan(c, 2) | nan(d, 3);
}

template <class T, int byte>
QK_DEVICE float native_fp8_value(std::uint32_t word) {
  if constexpr (T::mantissa_bits == 3) {
    return __builtin_amdgcn_cvt_f32_fp8(word, byte);
  } else {
    return __builtin_amdgcn_cvt_f32_bf8(word, byte);
  }
}

QK_DEVICE float fp16_value(std::uint16_t bits) { return bit_cast<_Float16>(bits); }

template <class T>
QK_DEVICE std::uint32_t pack_halves(float low, float high) {
  const auto half = [](float value) -> std::uint32_t {
    if constexpr (std::is_same_v<T, Fp16>) {
      return is_nan(value) ? 0x7FFF : bit_cast<std::uint16_t>(static_cast<_Float16>(value));
    } else {
      return T::from(value).bits;
    }
  };
  return half(low) | half(high) << 16U;
}

QK_DEVICE std::uint32_t pack_int8(float a, float b, float c, float d) {
  return gather_bytes<0>(round_to<std::int8_t>(a), round_to<std::int8_t>(b),
                         round_to<std::int8_t>(c), round_to<std::int8_t>(d));
}

#else

template <class T>
QK_DEVICE std::uint32_t pack_native_fp8(float a, float b, float c, float d) {
  std::uint16_t low = 0;
  std::uint16_t high = 0;
  if constexpr (T::mantissa_bits == 3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(low) : "f"(a), "f"(b));
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(high) : "f"(c), "f"(d));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(low) : "f"(a), "f"(b));
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(high) : "f"(c), "f"(d));
  }
  std::uint32_t word = 0;
  asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(low), "h"(high));
  return word;
}

/// 0xFF in each byte whose top bit is set, and 0 in the others.
QK_DEVICE std::uint32_t byte_masks(std::uint32_t word) {
  asm("prmt.b32 %0, %0, 0, 0xBA98;" : "+r"(word));
  return word;
}

/// An FNUZ code is the OCP code of twice the value. Where that would overflow, it is the value's
/// own OCP code with one more in the exponent.
template <class T, class Ocp>
QK_DEVICE std::uint32_t pack_fnuz_by_ocp(float a, float b, float c, float d) {
  constexpr std::uint32_t each_byte = 0x01010101U;
  constexpr std::uint32_t sizes = 0x7F * each_byte;
  const std::uint32_t doubled = pack_native_fp8<Ocp>(a + a, b + b, c + c, d + d);
  const std::uint32_t own = pack_native_fp8<Ocp>(a, b, c, d) & sizes;
  std::uint32_t raised = own + (each_byte << T::mantissa_bits);
  if constexpr (Ocp::largest > T::largest) raised |= byte_masks(raised);
  const std::uint32_t is_large = byte_masks(own * 2);
  const std::uint32_t is_nan = byte_masks(own + each_byte);
  const std::uint32_t size = ((raised & is_large) | (doubled & ~is_large)) & sizes & ~is_nan;
  return size | (((doubled & (size + sizes)) | is_nan) & ~sizes);
}

QK_DEVICE float fp16_value(std::uint16_t bits) {
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

template <class T, int byte>
QK_DEVICE float native_fp8_value(std::uint32_t word) {
  const auto pair = static_cast<std::uint16_t>(word >> 16 * (byte / 2));
  std::uint32_t halves = 0;
  if constexpr (T::mantissa_bits == 3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  } else {
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
  }
  return fp16_value(static_cast<std::uint16_t>(halves >> 16 * (byte % 2)));
}

template <class T>
QK_DEVICE std::uint32_t pack_halves(float low, float high) {
  std::uint32_t word = 0;
  if constexpr (std::is_same_v<T, Fp16>) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  }
  return word;
}

QK_DEVICE std::uint32_t pack_int8(float a, float b, float c, float d) {
  const auto append = [](std::uint32_t word, float low, float high) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;"
        : "+r"(word)
        : "r"(__float2int_rn(low)), "r"(__float2int_rn(high)));
    return word;
  };
  return append(append(0, c, d), a, b);
}

#endif

}  // namespace conversion

/// Exact, for any type.
template <class T>
QK_DEVICE float widen(T value) {
  if constexpr (std::is_same_v<T, Fp16>) {
    return conversion::fp16_value(value.bits);
  } else if constexpr (is_native_fp8<T>) {
    return conversion::native_fp8_value<T, 0>(value.bits);
  } else {
    return static_cast<float>(value);
  }
}

/// Widens a word's `per_word<T>` elements.
template <class T>
QK_DEVICE void unpack(std::uint32_t word, float* values) {
  if constexpr (std::is_same_v<T, float>) {
    values[0] = detail::bit_cast<float>(word);
  } else if constexpr (std::is_same_v<T, Bf16>) {
    values[0] = detail::bit_cast<float>(word << 16U);
    values[1] = detail::bit_cast<float>(word & 0xFFFF0000U);
  } else if constexpr (std::is_same_v<T, Fp16>) {
    values[0] = conversion::fp16_value(static_cast<std::uint16_t>(word));
    values[1] = conversion::fp16_value(static_cast<std::uint16_t>(word >> 16U));
  } else if constexpr (is_native_fp8<T>) {
    values[0] = conversion::native_fp8_value<T, 0>(word);
    values[1] = conversion::native_fp8_value<T, 1>(word);
    values[2] = conversion::native_fp8_value<T, 2>(word);
    values[3] = conversion::native_fp8_value<T, 3>(word);
  } else {
    QK_UNROLL
    for (int byte = 0; byte < 4; ++byte) {
      values[byte] = widen(detail::bit_cast<T>(static_cast<std::uint8_t>(word >> 8 * byte)));
    }
  }
}

/// Two values as Fp16 or Bf16.
template <class T>
QK_DEVICE std::uint32_t pack(float low, float high) {
  static_assert(is_half<T>);
  return conversion::pack_halves<T>(low, high);
}

/// Four values as an 8-bit type.
template <class T>
QK_DEVICE std::uint32_t pack(float a, float b, float c, float d) {
  static_assert(bits_of_type<T> == 8);
  if constexpr (is_native_fp8<T>) {
    return conversion::pack_native_fp8<T>(a, b, c, d);
  } else if constexpr (std::is_same_v<T, std::int8_t>) {
    return conversion::pack_int8(a, b, c, d);
  } else if constexpr (std::is_same_v<T, HiF8>) {
    return gather_bytes<0>(T::from(a).bits, T::from(b).bits, T::from(c).bits, T::from(d).bits);
#if __CUDA_ARCH__ >= 890
  } else if constexpr (T::is_fnuz) {
    using Ocp = std::conditional_t<T::mantissa_bits == 3, E4M3, E5M2>;
    return conversion::pack_fnuz_by_ocp<T, Ocp>(a, b, c, d);
#endif
  } else {
    return conversion::pack_fp8_in_software<T>(a, b, c, d);
  }
}

/// `per_word<T>` values as any type.
template <class T>
QK_DEVICE std::uint32_t pack(const float* values) {
  if constexpr (sizeof(T) == 4) {
    return detail::bit_cast<std::uint32_t>(values[0]);
  } else if constexpr (is_half<T>) {
    return pack<T>(values[0], values[1]);
  } else {
    return pack<T>(values[0], values[1], values[2], values[3]);
  }
}

/// One value as any type.
template <class T>
QK_DEVICE T narrow(float value) {
  if constexpr (sizeof(T) == 4) {
    return value;
  } else if constexpr (is_half<T>) {
    return {static_cast<std::uint16_t>(pack<T>(value, 0.0F))};
  } else {
    return detail::bit_cast<T>(static_cast<std::uint8_t>(pack<T>(value, 0.0F, 0.0F, 0.0F)));
  }
}

}  // namespace quantkernels::gpu::inline arch
