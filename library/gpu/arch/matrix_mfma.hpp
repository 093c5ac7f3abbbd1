// AMD's MFMA instructions, on gfx90a, gfx942 and gfx950. See matrix.hpp for the interface.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu::inline arch {

/// `size` is 32 only for gfx950's FP8 instruction with K = 64.
template <class T, int depth, class TB = T, int size = 16>
struct Mfma : PlainLoads {
  static_assert(std::is_same_v<T, TB> || (is_fp8<T> && is_fp8<TB>));
  static_assert(size == 16 || (size == 32 && is_fp8<T> && depth == 64));

  using Element = T;
  static constexpr int m = size;
  static constexpr int n = size;
  static constexpr int k = depth;
  static constexpr int wave_size = 64;
  static constexpr bool has_matrix_unit = true;
  using A = Fragment<T, MfmaLayout<k, size>>;
  using B = Fragment<TB, MfmaLayout<k, size>>;
  using C = Accumulator<SumOf<T>, std::conditional_t<std::is_same_v<T, double>, MfmaFp64SumLayout,
                                                     MfmaLayout<n, size, 4>>>;

  /// The instruction gives a lane part of a column of its result. With the operands swapped it
  /// computes the transpose, so a lane gets part of a row, laid out as the next MMA's A.
  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
    const auto sums = detail::bit_cast<Sums>(c);
    if constexpr (is_fp8<T>) {
      c = detail::bit_cast<C>(of_fp8(b, a, sums));
    } else if constexpr (std::is_same_v<T, std::int8_t>) {
      c = detail::bit_cast<C>(of_int8(b, a, sums));
    } else if constexpr (is_half<T>) {
      c = detail::bit_cast<C>(of_16_bits(b, a, sums));
    } else {
      c = detail::bit_cast<C>(of_wider(b, a, sums));
    }
  }

  QK_DEVICE static A as_operand(const Fragment<T, typename C::Layout>& rounded) {
    return detail::bit_cast<A>(rounded);
  }

 private:
  using Sums = SumOf<T> __attribute__((ext_vector_type(C::Layout::columns)));

  template <class Scalar, class Operand>
  QK_DEVICE static auto vector_of(const Operand& operand) {
    using Vector = Scalar __attribute__((ext_vector_type(sizeof(Operand) / sizeof(Scalar))));
    return detail::bit_cast<Vector>(operand);
  }

  QK_DEVICE static Sums of_fp8(const B& left, const A& right, Sums sums) {
    if constexpr (k == 32) {
      const auto x = detail::bit_cast<std::int64_t>(left);
      const auto y = detail::bit_cast<std::int64_t>(right);
      if constexpr (is_e5m2<TB> && is_e5m2<T>) {
        return __builtin_amdgcn_mfma_f32_16x16x32_bf8_bf8(x, y, sums, 0, 0, 0);
      } else if constexpr (is_e5m2<TB>) {
        return __builtin_amdgcn_mfma_f32_16x16x32_bf8_fp8(x, y, sums, 0, 0, 0);
      } else if constexpr (is_e5m2<T>) {
        return __builtin_amdgcn_mfma_f32_16x16x32_fp8_bf8(x, y, sums, 0, 0, 0);
      } else {
        return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(x, y, sums, 0, 0, 0);
      }
    } else {
      // Scales that are the constant 0 select the instruction without scales.
      constexpr int left_format = is_e5m2<TB> ? 1 : 0;
      constexpr int right_format = is_e5m2<T> ? 1 : 0;
      const auto x = vector_of<int>(left);
      const auto y = vector_of<int>(right);
      if constexpr (size == 16) {
        return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(x, y, sums, left_format,
                                                                right_format, 0, 0, 0, 0);
      } else {
        return __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(x, y, sums, left_format,
                                                               right_format, 0, 0, 0, 0);
      }
    }
  }

  QK_DEVICE static Sums of_int8(const B& left, const A& right, Sums sums) {
    using detail::bit_cast;
    if constexpr (k == 16) {
      return __builtin_amdgcn_mfma_i32_16x16x16i8(bit_cast<int>(left), bit_cast<int>(right), sums,
                                                  0, 0, 0);
    } else if constexpr (k == 32) {
      return __builtin_amdgcn_mfma_i32_16x16x32_i8(bit_cast<std::int64_t>(left),
                                                   bit_cast<std::int64_t>(right), sums, 0, 0, 0);
    } else {
      return __builtin_amdgcn_mfma_i32_16x16x64_i8(vector_of<int>(left), vector_of<int>(right),
                                                   sums, 0, 0, 0);
    }
  }

  QK_DEVICE static Sums of_16_bits(const B& left, const A& right, Sums sums) {
    constexpr bool is_fp16 = std::is_same_v<T, Fp16>;
    if constexpr (is_fp16 && k == 16) {
      return __builtin_amdgcn_mfma_f32_16x16x16f16(vector_of<_Float16>(left),
                                                   vector_of<_Float16>(right), sums, 0, 0, 0);
    } else if constexpr (is_fp16) {
      return __builtin_amdgcn_mfma_f32_16x16x32_f16(vector_of<_Float16>(left),
                                                    vector_of<_Float16>(right), sums, 0, 0, 0);
    } else if constexpr (k == 16) {
      return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(vector_of<short>(left),
                                                       vector_of<short>(right), sums, 0, 0, 0);
    } else {
      return __builtin_amdgcn_mfma_f32_16x16x32_bf16(vector_of<__bf16>(left),
                                                     vector_of<__bf16>(right), sums, 0, 0, 0);
    }
  }

  QK_DEVICE static Sums of_wider(const B& left, const A& right, Sums sums) {
    using detail::bit_cast;
    if constexpr (std::is_same_v<T, Tf32Word>) {
      return __builtin_amdgcn_mfma_f32_16x16x8_xf32(vector_of<float>(round_to_tf32(left)),
                                                    vector_of<float>(round_to_tf32(right)), sums, 0,
                                                    0, 0);
    } else if constexpr (std::is_same_v<T, float>) {
      return __builtin_amdgcn_mfma_f32_16x16x4f32(bit_cast<T>(left), bit_cast<T>(right), sums, 0, 0,
                                                  0);
    } else {
      static_assert(std::is_same_v<T, double>);
      return __builtin_amdgcn_mfma_f64_16x16x4f64(bit_cast<T>(left), bit_cast<T>(right), sums, 0, 0,
                                                  0);
    }
  }
};

}  // namespace quantkernels::gpu::inline arch
