// The 8-bit formats that the portable GEMM multiplies as 16-bit numbers, which hold them exactly.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/e4m3_to_fp16.hpp"
#include "gpu/arch/memory.hpp"
#include "problem/built_types.hpp"

namespace quantkernels::gpu {

/// A byte whose format the problem names. Formats that differ in nothing else so share one kernel.
template <class... Formats>
struct AnyOf {
  std::uint8_t bits;
};

/// Calls `use(Format{})` for the format that `type` names.
template <class First, class... Others, class Use>
QK_DEVICE void with_format(AnyOf<First, Others...> /*formats*/, DType type, Use use) {
  if constexpr (is_built<dtype_of<First>>) {
    if (type == dtype_of<First>) return use(First{});
  }
  if constexpr (sizeof...(Others) > 0) with_format(AnyOf<Others...>{}, type, use);
}

/// Two numbers that need no rounding, as Fp16 or Bf16.
template <class To>
QK_DEVICE std::uint32_t pack_exactly(float low, float high) {
  if constexpr (std::is_same_v<To, Bf16>) {
    return conversion::bits_of(low) >> 16U | (conversion::bits_of(high) & 0xFFFF0000U);
  } else {
    return pack<To>(low, high);
  }
}

/// One half of a word of four bytes, as Fp16 or Bf16.
template <class From, class To>
QK_DEVICE std::uint32_t widen_pair(std::uint32_t word, int half) {
  const std::uint32_t pair = word >> (16 * half);
  if constexpr (std::is_same_v<From, std::int8_t>) {
    // A conversion from an integer is slow. In fp32's mantissa, a byte is worth 2^23 more.
    const auto value = [&](int byte) {
      const std::uint32_t excess_128 = (word ^ 0x80808080U) >> (8 * byte) & 0xFFU;
      return detail::bit_cast<float>(0x4B000000U | excess_128) - (0x1p23F + 128);
    };
    return pack_exactly<To>(value(2 * half), value(2 * half + 1));
  } else if constexpr (From::is_fnuz) {
    float values[4];
    unpack<From>(word, values);
    return pack_exactly<To>(values[2 * half], values[2 * half + 1]);
  } else if constexpr (std::is_same_v<To, Bf16>) {
    float values[2];
    unpack<Fp16>(widen_pair<From, Fp16>(word, half), values);
    return pack_exactly<To>(values[0], values[1]);
  } else if constexpr (std::is_same_v<From, E4M3>) {
    return e4m3_pair_to_fp16(static_cast<std::uint16_t>(pair));
  } else {
    static_assert(std::is_same_v<From, E5M2>, "which is the upper half of an fp16");
    return (pair & 0x00FFU) << 8U | (pair & 0xFF00U) << 16U;
  }
}

/// Writes 16 bytes as 16 elements, to a place aligned to 16 bytes.
template <class From, class To>
QK_DEVICE void store_widened(To* to, const Words<4>& bytes) {
  QK_UNROLL for (int part = 0; part < 2; ++part) {
    Words<4> pairs;
    QK_UNROLL for (int i = 0; i < 4; ++i) {
      pairs.at[i] = widen_pair<From, To>(bytes.at[2 * part + i / 2], i % 2);
    }
    store_words(to + 8 * part, pairs);
  }
}

}  // namespace quantkernels::gpu
