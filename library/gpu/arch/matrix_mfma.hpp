// AMD's MFMA instructions, on gfx90a, gfx942 and gfx950. See matrix.hpp for the interface.
#pragma once

#include <type_traits>

#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu {

template <class T>
struct Mfma : PlainLoads {
  static_assert(std::is_same_v<T, Fp16> || std::is_same_v<T, Bf16>);

  using Element = T;
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = 16;
  static constexpr int wave_size = 64;
  static constexpr bool has_matrix_unit = true;
  using A = Fragment<T, MfmaLayout>;
  using B = A;
  using C = Accumulator<float, MfmaLayout>;

  /// The instruction gives a lane part of a column of its result. With the operands swapped it
  /// computes the transpose, so a lane gets part of a row, laid out as the next product's A.
  QK_DEVICE static void mma(C& c, const A& a, const B& b) {
    using detail::bit_cast;
    using Floats = float __attribute__((ext_vector_type(4)));
    using Halves = _Float16 __attribute__((ext_vector_type(4)));
    using Shorts = short __attribute__((ext_vector_type(4)));
    if constexpr (std::is_same_v<T, Fp16>) {
      c = bit_cast<C>(__builtin_amdgcn_mfma_f32_16x16x16f16(
          bit_cast<Halves>(b), bit_cast<Halves>(a), bit_cast<Floats>(c), 0, 0, 0));
    } else {
      c = bit_cast<C>(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k(
          bit_cast<Shorts>(b), bit_cast<Shorts>(a), bit_cast<Floats>(c), 0, 0, 0));
    }
  }

  QK_DEVICE static A as_operand(const A& rounded) { return rounded; }
};

}  // namespace quantkernels::gpu
