// Exact conversions of 8-bit operands to what a target's matrix units multiply.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/e4m3_to_fp16.hpp"
#include "gpu/arch/memory.hpp"

namespace quantkernels::gpu::inline arch {

/// Four E4M3 codes as the E4M3Fnuz codes of half their values. With a bias that is greater by one,
/// those are the same bits, but for -0, which is NaN there, and NaN, which is 240.
QK_DEVICE std::uint32_t e4m3_halved_as_fnuz(std::uint32_t word) {
  constexpr std::uint32_t each_byte = 0x01010101U;
  const std::uint32_t sizes = word & 0x7F * each_byte;
  const std::uint32_t is_nan = (sizes + each_byte) >> 7U & each_byte;
  const std::uint32_t signs = word & (sizes + 0x7F * each_byte) & 0x80 * each_byte;
  return (sizes + is_nan) | signs;
}

/// Two numbers that need no rounding, as Fp16 or Bf16.
template <class To>
QK_DEVICE std::uint32_t pack_exactly(float low, float high) {
  if constexpr (std::is_same_v<To, Bf16>) {
    return pick_bytes(conversion::bits_of(low), conversion::bits_of(high), 0x7632);
  } else {
#if defined(QK_HIP)
    return detail::bit_cast<std::uint32_t>(__builtin_amdgcn_cvt_pkrtz(low, high));
#else
    return pack<To>(low, high);
#endif
  }
}

#if defined(QK_HIP)
/// One half of a word of the target's own FP8, times a power of two, as Fp16 or Bf16.
template <class From, class To, bool is_high, int factor = 1>
QK_DEVICE std::uint32_t widen_native_pair(std::uint32_t word) {
  using detail::bit_cast;
#if defined(__gfx950__)
  static_assert(std::is_same_v<From, E4M3>);
  if constexpr (std::is_same_v<To, Bf16>) {
    return bit_cast<std::uint32_t>(
        __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(word, factor, is_high));
  } else {
    return bit_cast<std::uint32_t>(__builtin_amdgcn_cvt_scalef32_pk_f16_fp8(word, factor, is_high));
  }
#else
  const auto scaled = [](auto pair) {
    return pack_exactly<To>(pair[0] * factor, pair[1] * factor);
  };
  if constexpr (From::mantissa_bits == 3) {
    return scaled(__builtin_amdgcn_cvt_pk_f32_fp8(word, is_high));
  } else {
    return scaled(__builtin_amdgcn_cvt_pk_f32_bf8(word, is_high));
  }
#endif
}
#endif

template <bool is_high>
QK_DEVICE std::uint16_t half_of(std::uint32_t word) {
#if defined(QK_HIP)
  return static_cast<std::uint16_t>(is_high ? word >> 16U : word);
#else
  // A conversion reads either half of a register, but ptxas does not see that behind a shift.
  std::uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  return halves[is_high ? 1 : 0];
#endif
}

/// One half of a word of four bytes, as Fp16 or Bf16.
template <class From, class To, bool is_high>
QK_DEVICE std::uint32_t widen_pair(std::uint32_t word) {
#if !defined(QK_HIP)
  if constexpr (std::is_same_v<From, std::int8_t> && std::is_same_v<To, Fp16>) {
    // In fp16's mantissa, a byte is worth 1024 more.
    std::uint32_t pair = pick_bytes(word ^ 0x80808080U, 0x64646464U, is_high ? 0x4342 : 0x4140);
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x64806480U));
    return pair;
  }
#endif
  if constexpr (std::is_same_v<From, std::int8_t>) {
    // A conversion from an integer is slow. In fp32's mantissa, a byte is worth 2^23 more.
    const auto value = [&](std::uint32_t byte) {
      const std::uint32_t bits = pick_bytes(word ^ 0x80808080U, 0x4B000000U, 0x7440 + byte);
      return detail::bit_cast<float>(bits) - (0x1p23F + 128);
    };
    return pack_exactly<To>(value(is_high ? 2 : 0), value(is_high ? 3 : 1));
  } else if constexpr (std::is_same_v<From, E5M2> && std::is_same_v<To, Fp16>) {
    return pick_bytes(word, 0, is_high ? 0x3424 : 0x1404);  // Each is the upper half of an fp16.
#if defined(QK_HIP)
  } else if constexpr (is_native_fp8<From> || std::is_same_v<From, E4M3Fnuz>) {
    return widen_native_pair<From, To, is_high>(word);  // FNUZ is gfx942's, in the host's pass too.
  } else if constexpr (std::is_same_v<From, E4M3> && is_native_fp8<E4M3Fnuz>) {
    return widen_native_pair<E4M3Fnuz, To, is_high, 2>(e4m3_halved_as_fnuz(word));
#endif
  } else if constexpr (std::is_same_v<To, Bf16>) {
    float values[2];
    unpack<Fp16>(widen_pair<From, Fp16, is_high>(word), values);
    return pack_exactly<To>(values[0], values[1]);
  } else {
    static_assert(std::is_same_v<From, E4M3>);
    return e4m3_pair_to_fp16(half_of<is_high>(word));
  }
}

/// Eight codes.
template <class From>
QK_DEVICE Words<4> widen_to_fp16(std::uint32_t low, std::uint32_t high) {
  return {{widen_pair<From, Fp16, false>(low), widen_pair<From, Fp16, true>(low),
           widen_pair<From, Fp16, false>(high), widen_pair<From, Fp16, true>(high)}};
}

}  // namespace quantkernels::gpu::inline arch
