// The matrix instruction built from dot products, for any GPU. See matrix.hpp for the interface.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu {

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

template <class T, int lanes>
struct DotProducts : PlainLoads {
  static_assert(std::is_same_v<T, Fp16> || std::is_same_v<T, Bf16>);

  using Element = T;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = 16;
  static constexpr int wave_size = lanes;
  static constexpr bool has_matrix_unit = false;
  using A = Fragment<T, typename DotLayouts<lanes>::A>;
  using B = Fragment<T, typename DotLayouts<lanes>::B>;
  using C = Accumulator<float, typename DotLayouts<lanes>::C>;

  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
    QK_UNROLL for (int word = 0; word < A::row_words; ++word) {
      QK_UNROLL for (int i = 0; i < C::Layout::rows; ++i) {
        QK_UNROLL for (int j = 0; j < C::Layout::columns; ++j) {
          c.at[i][j] = dot_pairs<T>(a.words[i][word], b.words[j][word], c.at[i][j]);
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

}  // namespace quantkernels::gpu
