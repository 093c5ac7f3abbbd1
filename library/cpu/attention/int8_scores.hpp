// QK of int8 operands in x86's integer products, which take twice as many elements as an FMA. Any
// head's sum is exact in fp32 too, so the scores have the same bits either way.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "cpu/attention/tiles.hpp"
#include "cpu/matmul/arithmetic.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

#if HWY_ARCH_X86 && QK_HAS_VECTORS

/// Two neighbours along a head, as int16, to a word.
struct Int16Words {
  static constexpr int per_word = 2;
  static constexpr int word_step = 4;

  /// The row has zeros up to a whole pair of vectors.
  HWY_INLINE static void join_columns(float* row, int count) {
    const TagOf<std::int16_t> halves;
    for (int column = 0; column < round_up(count, pair_width); column += lanes) {
      const Ints elements = hn::ConvertTo(IntTag(), load(row + column));
      hn::StoreU(hn::DemoteTo(halves, elements), halves,
                 reinterpret_cast<std::int16_t*>(row) + column);
    }
  }
};

/// The panels and the sums keep their type, and hold integers' bits.
struct Int16Arithmetic {
  HWY_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return as_floats(Int8Arithmetic::multiply_add(as_ints(a), as_ints(b), as_ints(sum)));
  }
};

/// As `VectorProducts`.
struct Int8ScoreProducts {
  using Words = Int16Words;

  template <class Use>
  HWY_INLINE void multiply(Rows<float> left, int rows, Rows<float> panel, int columns, int words,
                           const Use& use) const {
    const auto converted = [&](auto grid, int row, int column) HWY_ATTR {
      QK_UNROLL for (auto& vectors : grid) {
        QK_UNROLL for (Floats& sums : vectors) sums = hn::ConvertTo(FloatTag(), as_ints(sums));
      }
      use(grid, row, column);
    };
    VectorProducts<Words, Int16Arithmetic>().multiply(left, rows, panel, columns, words, converted);
  }
};

#else

using Int8ScoreProducts = Fp32Products;

#endif

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
