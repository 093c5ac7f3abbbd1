// bf16 as AMX and AVX-512's dot product take it: two neighbours along K to a word. Every 8-bit and
// 4-bit format is exact in it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "cpu/matmul/panels.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline matmul {
inline namespace HWY_NAMESPACE {

/// The sums are fp32, so a word has that type too.
struct Bf16Pairs {
  using Word = float;
  static constexpr int per_word = 2;
  static constexpr int b_offset = 0;

  template <class T>
  HWY_INLINE static std::array<Floats, 2> read(const T* from) {
    if constexpr (std::is_same_v<T, Bf16>) {
      return {hn::BitCast(FloatTag(), load_vector(&from->bits)),
              hn::BitCast(FloatTag(), load_vector(&from[2 * lanes].bits))};
    } else {
      return {narrow(widen(from)), narrow(widen(from + 2 * lanes))};
    }
  }

  /// Both must be exact in bf16.
  HWY_INLINE static Floats pair(Floats even, Floats odd) {
    const hn::ScalableTag<std::uint32_t> bits;
    return hn::BitCast(FloatTag(),
                       hn::Or(hn::ShiftRight<16>(hn::BitCast(bits, even)), hn::BitCast(bits, odd)));
  }

  /// To nearest even. Subnormals become 0.
  HWY_INLINE static Floats round(Floats low, Floats high) {
    decltype(low.raw) pairs;
    asm("vcvtne2ps2bf16 %[low], %[high], %[pairs]"
        : [pairs] "=v"(pairs)
        : [low] "v"(low.raw), [high] "v"(high.raw));
    return Floats{pairs};
  }

 private:
  template <class T>
  HWY_INLINE static std::array<Floats, 2> widen(const T* from) {
    const auto [low, high] = load_pair(from);
    return {hn::Mul(low, floats(pair_factor<T>)), hn::Mul(high, floats(pair_factor<T>))};
  }

  HWY_INLINE static Floats narrow(const std::array<Floats, 2>& exact) {
    const hn::ScalableTag<std::uint16_t> halves;
    return hn::BitCast(FloatTag(), hn::ConcatOdd(halves, hn::BitCast(halves, exact[1]),
                                                 hn::BitCast(halves, exact[0])));
  }
};

/// The instruction is written in assembly, so that the code around it is the avx512 target's.
struct Bf16DotArithmetic : Bf16Pairs {
  HWY_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    auto raw = sum.raw;
    asm("vdpbf16ps %[a], %[b], %[sum]" : [sum] "+v"(raw) : [a] "v"(a.raw), [b] "v"(b.raw));
    return Floats{raw};
  }
};

/// Multiplies the same words in fp32, which keeps subnormals.
struct WidenedBf16Arithmetic : Bf16Pairs {
  HWY_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return hn::MulAdd(even(a), even(b), hn::MulAdd(odd(a), odd(b), sum));
  }

 private:
  HWY_INLINE static Floats even(Floats words) {
    return as_floats(hn::ShiftLeft<16>(as_ints(words)));
  }
  HWY_INLINE static Floats odd(Floats words) {
    return as_floats(hn::And(as_ints(words), ints(0xFFFF0000)));
  }
};

/// Runs `Fast`, whose instruction takes subnormal operands and sums for 0, wherever there are none.
template <class Fast>
struct KeepingSubnormals : Fast {
  using StreamArithmetic = RealArithmetic<float>;

  /// The least magnitude but 0 in some rows of pairs, whose length is rounded up to whole vectors.
  /// It is at most 1.
  static float least_magnitude(Rows<const float> rows, int count, int words) {
    const hn::ScalableTag<std::uint16_t> halves;
    const auto one = hn::Set(halves, 1);
    // Less 1, so that 0 wraps round to the largest.
    auto least = hn::Sub(hn::Set(halves, Bf16::from(1.0F).bits), one);
    for (int row = 0; row < count; ++row) {
      for (int word = 0; word < words; word += lanes) {
        const auto bits = hn::BitCast(halves, load(rows[row] + word));
        least = hn::Min(least, hn::Sub(hn::And(bits, hn::Set(halves, 0x7FFF)), one));
      }
    }
    std::array<std::uint16_t, 2 * lanes> by_lane{};
    store_vector(hn::Add(least, one), by_lane.data());
    return std::bit_cast<float>(std::uint32_t{std::ranges::min(by_lane)} << 16U);
  }

  static void multiply(const PackedProduct<float, float>& product) {
    // bf16 has 7 fraction bits, so from here on every product, and every sum, is a multiple of the
    // least normal number.
    constexpr double least_product = 0x1p-111;
    const float a = least_magnitude({product.a, packed_stride<float>}, product.rows, product.words);
    const float b = product.least_b;
    if (std::min(a, b) >= 0x1p-126F && double{a} * b >= least_product) {
      Fast::multiply(product);
    } else {
      VectorEngine<WidenedBf16Arithmetic, Fast::panel_columns / lanes>::multiply(product);
    }
  }
};

using Bf16DotEngine = KeepingSubnormals<VectorEngine<Bf16DotArithmetic>>;

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline matmul
HWY_AFTER_NAMESPACE();
