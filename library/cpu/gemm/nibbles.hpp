// Widens 4-bit codes in registers. Each 32-bit lane holds a word of eight neighbours along K, and a
// code's place in its word is a constant once loops are unrolled.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/simd/formats.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

inline constexpr int nibbles_per_word = 8;

using NibbleValues = std::array<float, 16>;

template <class Format>
inline constexpr NibbleValues nibble_values =
    std::is_same_v<Format, Int4>
        ? NibbleValues{0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1}
        : NibbleValues{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

#if HWY_TARGET == HWY_AVX3

/// The permutation ignores all but the low four bits of an index.
HWY_INLINE Floats look_up_nibbles(Floats table, Ints words, int place) {
  return hn::TableLookupLanes(table,
                              hn::Indices512<float>{hn::ShiftRightSame(words, 4 * place).raw});
}

template <class Format>
HWY_INLINE Floats widen_nibbles(Ints words, int place) {
  return look_up_nibbles(load(nibble_values<Format>.data()), words, place);
}

#else

template <class Format>
HWY_INLINE Floats widen_nibbles(Ints words, int place) {
  [[maybe_unused]] const Ints lowest = hn::ShiftRightSame(words, 4 * place);
  [[maybe_unused]] const Ints highest = hn::ShiftLeftSame(words, 28 - 4 * place);
  if constexpr (std::is_same_v<Format, Int4>) {
    return hn::ConvertTo(FloatTag(), hn::ShiftRight<28>(highest));
  } else {
#if HWY_TARGET == HWY_AVX2
    // The permutation reads three bits of an index, which leaves the sign.
    const Floats sizes =
        hn::TableLookupLanes(load(nibble_values<Format>.data()), hn::Indices256<float>{lowest.raw});
    return as_floats(hn::OrAnd(as_ints(sizes), highest, ints(detail::fp32_sign)));
#elif HWY_ARCH_ARM_A64
    // The fields move to fp32's, where 0.5 is a subnormal, which costs ARM nothing.
    const Ints fields = hn::And(hn::ShiftRight<6>(highest), ints(0x81C00000));
    return hn::Mul(as_floats(fields), floats(0x1p126F));
#else
    return hn::GatherIndex(FloatTag(), nibble_values<Format>.data(), hn::And(lowest, ints(0xF)));
#endif
  }
}

#endif

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
