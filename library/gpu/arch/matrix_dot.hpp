// The MMA built from dot products, for any GPU. See matrix.hpp for the interface.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu::inline arch {

/// Adds the dot product of two packed pairs to `sum`.
template <class T>
QK_DEVICE float dot_pairs(std::uint32_t a, std::uint32_t b, float sum) {
#if defined(QK_HIP)
  if constexpr (std::is_same_v<T, Fp16>) {
    using Halves = _Float16 __attribute__((ext_vector_type(2)));
    return __builtin_amdgcn_fdot2(detail::bit_cast<Halves>(a), detail::bit_cast<Halves>(b), sum,
                                  false);
  }
#endif
  float x[2];
  float y[2];
  unpack<T>(a, x);
  unpack<T>(b, y);
  return __builtin_fmaf(x[1], y[1], __builtin_fmaf(x[0], y[0], sum));
}

/// Adds the dot product of two packed fours of int8 to `sum`.
QK_DEVICE std::int32_t dot_int8(std::uint32_t a, std::uint32_t b, std::int32_t sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, static_cast<int>(a), true, static_cast<int>(b), sum, false);
#elif defined(QK_HIP)
  return __builtin_amdgcn_sdot4(static_cast<int>(a), static_cast<int>(b), sum, false);
#else
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#endif
}

/// Adds the products of a word of each operand to `sum`; of two words for fp64.
template <class T>
QK_DEVICE SumOf<T> dot_words(const std::uint32_t* a, const std::uint32_t* b, SumOf<T> sum) {
  using detail::bit_cast;
  if constexpr (std::is_same_v<T, double>) {
    return __builtin_fma(bit_cast<double>(Words<2>{{a[0], a[1]}}),
                         bit_cast<double>(Words<2>{{b[0], b[1]}}), sum);
  } else if constexpr (std::is_same_v<T, float>) {
    return __builtin_fmaf(bit_cast<float>(*a), bit_cast<float>(*b), sum);
  } else if constexpr (std::is_same_v<T, std::int8_t>) {
    return dot_int8(*a, *b, sum);
  } else {
    static_assert(is_half<T>);
    return dot_pairs<T>(*a, *b, sum);
  }
}

/// The short form has 16 bytes of K, and `load_slice`. The long form has `as_operand`.
template <class T, int lanes, bool is_short = !is_half<T>>
struct DotProducts : PlainLoads {
  using Element = T;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = is_short ? 16 / sizeof(T) : 16;
  static constexpr int wave_size = lanes;
  static constexpr bool has_matrix_unit = false;
  using Layouts = std::conditional_t<is_short, ShortDotLayouts<lanes, k>, DotLayouts<lanes>>;
  using A = Fragment<T, typename Layouts::A>;
  using B = Fragment<T, typename Layouts::B>;
  using C = Accumulator<SumOf<T>, typename Layouts::C>;

  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
    QK_UNROLL for (int word = 0; word < A::row_words; word += sizeof(SumOf<T>) / 4) {
      QK_UNROLL for (int i = 0; i < C::Layout::rows; ++i) {
        QK_UNROLL for (int j = 0; j < C::Layout::columns; ++j) {
          c.at[i][j] = dot_words<T>(&a.words[i][word], &b.words[j][word], c.at[i][j]);
        }
      }
    }
  }

  QK_DEVICE static A as_operand(const Fragment<T, typename C::Layout>& rounded) {
    constexpr int own_words = Fragment<T, typename C::Layout>::row_words;
    A operand;
    QK_UNROLL for (int i = 0; i < A::Layout::rows; ++i) {
      QK_UNROLL for (int word = 0; word < A::row_words; ++word) {
        const std::uint32_t own = rounded.words[i][word % own_words];
        operand.words[i][word] = word < own_words ? own : shuffle_xor(own, word / own_words);
      }
    }
    return operand;
  }
};

}  // namespace quantkernels::gpu::inline arch
