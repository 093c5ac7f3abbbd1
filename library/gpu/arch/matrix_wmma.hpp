// AMD's WMMA instructions in waves of 32, on gfx11 and gfx12. See matrix.hpp for the interface.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu::inline arch {

template <class T, int generation, class TB = T>
struct Wmma : PlainLoads {
  static_assert(is_half<T> || std::is_same_v<T, std::int8_t> || (is_fp8<T> && generation == 12));
  static_assert(std::is_same_v<T, TB> || (is_fp8<T> && is_fp8<TB>));
  static_assert(generation == 11 || generation == 12);

  using Element = T;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = 16;
  static constexpr int wave_size = 32;
  static constexpr bool has_matrix_unit = true;
  using A = Fragment<T, std::conditional_t<generation == 11, Wmma11OperandLayout, Wmma12Layout>>;
  using B = Fragment<TB, typename A::Layout>;
  using C =
      Accumulator<SumOf<T>, std::conditional_t<generation == 11, Wmma11SumLayout, Wmma12Layout>>;

  /// As with MFMA, the operands are swapped so that a lane gets part of a row of the result.
  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
    using detail::bit_cast;
    constexpr bool is_fp16 = std::is_same_v<T, Fp16>;
    constexpr bool is_int8 = std::is_same_v<T, std::int8_t>;
    using Scalar =
        std::conditional_t<bits_of_type<T> == 8, int, std::conditional_t<is_fp16, _Float16, short>>;
    using Operand = Scalar __attribute__((ext_vector_type(sizeof(A) / sizeof(Scalar))));
    using Sums = SumOf<T> __attribute__((ext_vector_type(8)));
    const auto left = bit_cast<Operand>(b);
    const auto right = bit_cast<Operand>(a);
    auto sums = bit_cast<Sums>(c);
    constexpr bool is_signed = true;
    constexpr bool saturates = false;
    if constexpr (is_e5m2<TB> && is_e5m2<T>) {
      sums = __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12(left, right, sums);
    } else if constexpr (is_e5m2<TB>) {
      sums = __builtin_amdgcn_wmma_f32_16x16x16_bf8_fp8_w32_gfx12(left, right, sums);
    } else if constexpr (is_e5m2<T>) {
      sums = __builtin_amdgcn_wmma_f32_16x16x16_fp8_bf8_w32_gfx12(left, right, sums);
    } else if constexpr (is_fp8<T>) {
      sums = __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(left, right, sums);
    } else if constexpr (generation == 11 && is_int8) {
      sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(is_signed, left, is_signed, right, sums,
                                                        saturates);
    } else if constexpr (is_int8) {
      sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(is_signed, left, is_signed, right,
                                                              sums, saturates);
    } else if constexpr (generation == 11 && is_fp16) {
      sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(left, right, sums);
    } else if constexpr (generation == 11) {
      sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(left, right, sums);
    } else if constexpr (is_fp16) {
      sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(left, right, sums);
    } else {
      sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(left, right, sums);
    }
    c = bit_cast<C>(sums);
  }

  QK_DEVICE static A as_operand(const Fragment<T, typename C::Layout>& rounded) {
    if constexpr (generation == 12) {
      return rounded;
    } else {
      // The lower half of the wave has the even columns and the upper the odd. Each needs both.
      const bool has_even = thread_index() % wave_size < 16;
      A operand;
      QK_UNROLL for (int word = 0; word < 4; ++word) {
        const std::uint32_t own = rounded.words[0][word];
        const std::uint32_t other = shuffle_xor(own, 16);
        const std::uint32_t even = has_even ? own : other;
        const std::uint32_t odd = has_even ? other : own;
        operand.words[0][2 * word] = (even & 0xFFFFU) | odd << 16U;
        operand.words[0][2 * word + 1] = even >> 16U | (odd & 0xFFFF0000U);
      }
      return operand;
    }
  }
};

}  // namespace quantkernels::gpu::inline arch
