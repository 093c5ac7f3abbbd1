// AMD's MFMA instructions, on gfx90a, gfx942 and gfx950. See matrix.hpp for the interface.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu {

/// The depth of a type's instruction. gfx90a has half of it for int8.
template <class T>
inline constexpr int mfma_depth = std::is_floating_point_v<T> ? 4 : 32 / sizeof(T);

template <class T, int depth>
struct Mfma : PlainLoads {
  using Element = T;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = depth;
  static constexpr int wave_size = 64;
  static constexpr bool has_matrix_unit = true;
  using A = Fragment<T, MfmaLayout<k>>;
  using B = A;
  using C =
      Accumulator<SumOf<T>,
                  std::conditional_t<std::is_same_v<T, double>, MfmaFp64SumLayout, MfmaLayout<n>>>;

  /// The instruction gives a lane part of a column of its result. With the operands swapped it
  /// computes the transpose, so a lane gets part of a row, laid out as the next product's A.
  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
    using detail::bit_cast;
    using Sums = SumOf<T> __attribute__((ext_vector_type(4)));
    using Halves = _Float16 __attribute__((ext_vector_type(4)));
    using Shorts = short __attribute__((ext_vector_type(4)));
    using Floats = float __attribute__((ext_vector_type(2)));
    auto sums = bit_cast<Sums>(c);
    if constexpr (std::is_same_v<T, Fp16>) {
      sums = __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Halves>(b), bit_cast<Halves>(a), sums,
                                                   0, 0, 0);
    } else if constexpr (std::is_same_v<T, Bf16>) {
      sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Shorts>(b), bit_cast<Shorts>(a),
                                                       sums, 0, 0, 0);
    } else if constexpr (std::is_same_v<T, std::int8_t> && k == 16) {
      sums =
          __builtin_amdgcn_mfma_i32_16x16x16i8(bit_cast<int>(b), bit_cast<int>(a), sums, 0, 0, 0);
    } else if constexpr (std::is_same_v<T, std::int8_t>) {
      sums = __builtin_amdgcn_mfma_i32_16x16x32_i8(bit_cast<std::int64_t>(b),
                                                   bit_cast<std::int64_t>(a), sums, 0, 0, 0);
    } else if constexpr (std::is_same_v<T, Tf32Word>) {
      sums = __builtin_amdgcn_mfma_f32_16x16x8_xf32(
          bit_cast<Floats>(round_to_tf32(b)), bit_cast<Floats>(round_to_tf32(a)), sums, 0, 0, 0);
    } else if constexpr (std::is_same_v<T, float>) {
      sums = __builtin_amdgcn_mfma_f32_16x16x4f32(bit_cast<T>(b), bit_cast<T>(a), sums, 0, 0, 0);
    } else {
      static_assert(std::is_same_v<T, double>);
      sums = __builtin_amdgcn_mfma_f64_16x16x4f64(bit_cast<T>(b), bit_cast<T>(a), sums, 0, 0, 0);
    }
    c = bit_cast<C>(sums);
  }

  QK_DEVICE static A as_operand(const A& rounded) { return rounded; }
};

}  // namespace quantkernels::gpu
