// Exact conversions of 4-bit weights, in the fewest instructions that Hopper has for them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "formats/interleaved.hpp"
#include "gpu/arch/widen_weights.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class T>
QK_DEVICE std::uint32_t multiply_pairs(std::uint32_t x, std::uint32_t y) {
  if constexpr (std::is_same_v<T, Bf16>) {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  } else {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  }
  return x;
}

/// One half of a pair, twice. It costs nothing, as an instruction on pairs can select halves.
QK_DEVICE std::uint32_t doubled_half(std::uint32_t pair, int half) {
  std::uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[half]));
  return pair;
}

/// `pair(word, index, offsets)` widens a pair of an Interleaved word to 16 bits.
template <class From, class To>
struct PairWidener;

inline constexpr std::uint32_t in_both_halves = 0x00010001U;
inline constexpr std::uint32_t first_pair_bits = 0xFU * in_both_halves << Interleaved::first_bit;

/// A code is placed in the mantissa of `base`, which is then subtracted with the zero point.
template <class To>
struct PairWidener<Int4, To> {
  static constexpr bool is_bf16 = std::is_same_v<To, Bf16>;
  static constexpr float base = is_bf16 ? 32 : 256;

  QK_DEVICE static float offset_for(float zero_point) { return -(base + 8) - zero_point; }

  QK_DEVICE static std::uint32_t pair(std::uint32_t word, int index, std::uint32_t offsets) {
    // Flipping the code's sign bit adds 8.
    constexpr std::uint32_t anchor = (is_bf16 ? 0x4200U : 0x5C00U) | 8U << Interleaved::first_bit;
    return add_pairs<To>(
        mask_and_flip(Interleaved::pair(word, index), first_pair_bits, anchor * in_both_halves),
        offsets);
  }
};

/// In the fields of a wider float, a code stands for its value over a power of two.
template <class To>
struct PairWidener<E2M1, To> {
  QK_DEVICE static std::uint32_t pair(std::uint32_t word, int index, std::uint32_t /*offsets*/) {
    constexpr bool is_bf16 = std::is_same_v<To, Bf16>;
    constexpr int place = is_bf16 ? 6 : 9;
    // Adding these ones carries the sign to the top.
    constexpr std::uint32_t carry = 0x8000U - (8U << place);
    constexpr std::uint32_t fields = 0x8000U | 7U << place;
    constexpr std::uint32_t power = is_bf16 ? 0x7E80U : 0x7400U;
    const int above = index % 2 * 4;
    const std::uint32_t codes = Interleaved::pair(word, index / 2 * 2) & first_pair_bits << above;
    const std::uint32_t placed =
        (codes << (place - Interleaved::first_bit - above)) + carry * in_both_halves;
    return multiply_pairs<To>(placed & fields * in_both_halves, power * in_both_halves);
  }
};

/// Widens four int4 codes, in the low half of a word, to 8 bits by table lookups.
template <class To>
struct ByteWidener {
  static constexpr bool is_integer = std::is_same_v<To, std::int8_t>;
  /// The results are so many times the codes.
  static constexpr float gain = is_integer ? 2 : 1;

  /// A lookup gives 0 for a selector from 8 up, if no entry has its top bit set. So the entries for
  /// negative codes are halved, and must be even.
  QK_DEVICE static std::uint32_t four(std::uint32_t codes) {
    const std::uint32_t positive =
        is_integer ? look_up(0x0E0C0A0806040200U, codes) : look_up(0x4E4C4A4844403800U, codes);
    const std::uint32_t negative = is_integer ? look_up(0x7F7E7D7C7B7A7978U, codes ^ 0x8888U)
                                              : look_up(0x5C60626465666768U, codes ^ 0x8888U);
    return 2 * negative + positive;
  }

 private:
  QK_DEVICE static std::uint32_t look_up(std::uint64_t table, std::uint32_t selectors) {
    std::uint32_t bytes = 0;
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(bytes)
        : "r"(static_cast<std::uint32_t>(table)), "r"(static_cast<std::uint32_t>(table >> 32U)),
          "r"(selectors));
    return bytes;
  }
};

}  // namespace quantkernels::gpu::hopper::gemm
