// A word of codes at a time: GroupCast::encode and the formats' values, in few instructions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "formats/group_scales.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/arch/unit_interval.hpp"

namespace quantkernels::gpu::portable::groupwise {

template <class Code>
inline constexpr int codes_per_word = 32 / bits_of_type<Code>;

/// The byte that holds a code.
template <class Code>
QK_DEVICE std::int64_t byte_of(std::int64_t offset) {
  return bits_of_type<Code> == 4 ? offset >> 1U : offset;
}

/// Adding it rounds to an integer, and leaves that in the low bits of the sum.
inline constexpr float integer_anchor = 0x1.8p23F;
inline constexpr std::uint32_t integer_anchor_bits = 0x4B400000U;
inline constexpr std::uint32_t each_nibble = 0x11111111U;

// Both encoders take a value's bits whole into the word, and subtract the anchors once at the end.

template <class Value>
QK_DEVICE std::uint32_t encode_int4(const GroupCast& cast, const Value& value) {
  std::uint32_t word = 0;
  QK_UNROLL
  for (int index = 7; index >= 0; --index) {
    const float clamped = __builtin_fminf(
        __builtin_fmaxf(value(index) * cast.multiplier, cast.lowest<Int4>()), cast.highest<Int4>());
    word = word * 16 + bits_of(clamped + integer_anchor);
  }
  // With 8 added, no code borrows from its neighbour.
  return (word + (cast.zero_point + 8 - integer_anchor_bits) * each_nibble) ^ (8 * each_nibble);
}

/// A code counts the steps of 0.5 up to 2, of 1 up to 4, and of 2 up to 6. Each count is a clamped
/// multiply-add, which leaves the slower integer units to the rest of the kernel.
template <class Value>
QK_DEVICE std::uint32_t encode_e2m1(const GroupCast& cast, const Value& value) {
  std::uint32_t word = 0;
  QK_UNROLL
  for (int index = 7; index >= 0; --index) {
    const float product = value(index) * cast.multiplier;
    const auto part_above = [&](float start) {
      return within_unit_interval(__builtin_fmaf(__builtin_fabsf(product), 0.5F, -start / 2));
    };
    float code = __builtin_fmaf(part_above(0), 4, integer_anchor);
    code = __builtin_fmaf(part_above(2), 2, code) + part_above(4);
    word = (word << 1U | bits_of(product) >> 31U) * 8 + bits_of(code);
  }
  return word - integer_anchor_bits * each_nibble;
}

/// `value(index)` gives each of a word's values. No product with the multiplier may be NaN.
template <class Code, class Value>
QK_DEVICE std::uint32_t encode_word(const GroupCast& cast, const Value& value) {
  if constexpr (std::is_same_v<Code, Int4>) {
    return encode_int4(cast, value);
  } else if constexpr (std::is_same_v<Code, E2M1>) {
    return encode_e2m1(cast, value);
  } else {
    static_assert(is_fp8<Code>);
    const auto product = [&](int index) { return value(index) * cast.multiplier; };
    return pack<Code>(product(0), product(1), product(2), product(3));
  }
}

/// Widens a word's `codes_per_word` codes.
template <class Code>
QK_DEVICE void decode_word(std::uint32_t word, float* values) {
  if constexpr (bits_of_type<Code> == 8) {
    unpack<Code>(word, values);
  } else {
    QK_UNROLL
    for (int index = 0; index < 8; ++index) {
      if constexpr (std::is_same_v<Code, Int4>) {
        // With 8 added, a code is the low bits of a number just above the anchor.
        const std::uint32_t raised = (word ^ 8 * each_nibble) >> 4 * index & 0xFU;
        values[index] = float_of(integer_anchor_bits | raised) - (integer_anchor + 8);
      } else {
        const auto on_top = static_cast<std::int32_t>(word << (28 - 4 * index));
        // In fp32's fields, a code stands for its value over 2^126, the subnormal one too.
        values[index] = float_of((on_top >> 6) & 0x81C00000U) * 0x1p126F;
      }
    }
  }
}

}  // namespace quantkernels::gpu::portable::groupwise
