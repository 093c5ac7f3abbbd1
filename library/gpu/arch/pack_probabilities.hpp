// Each target's cheapest rounding, for values that need no saturation.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/widen.hpp"

namespace quantkernels::gpu::inline arch {

template <class T>
QK_DEVICE std::uint32_t pack_probabilities(float a, float b) {
#if defined(__gfx950__) && defined(__AMDGCN__)
  if constexpr (std::is_same_v<T, Bf16>) {
    using Floats = float __attribute__((ext_vector_type(2)));
    using Halves = __bf16 __attribute__((ext_vector_type(2)));
    return detail::bit_cast<std::uint32_t>(__builtin_convertvector((Floats{a, b}), Halves));
  }
#elif defined(__gfx950__)
  if constexpr (std::is_same_v<T, Bf16>) return pack<T>(a, b);
#endif
#if defined(QK_HIP)
  // Truncation packs both in one instruction. bf16's is coarse, so its mean error is added.
  constexpr float centre = std::is_same_v<T, Bf16> ? 1 + 0x1.7p-9F : 1.0F;
  return pack_exactly<T>(a * centre, b * centre);
#else
  return pack<T>(a, b);
#endif
}

/// NaN becomes any of the format's NaNs.
template <class T>
QK_DEVICE std::uint32_t pack_probabilities(float a, float b, float c, float d) {
#if defined(QK_HIP)
  if constexpr (is_native_fp8<T> && T::mantissa_bits == 3) {
    // Each conversion keeps half of its register. Any value will do, and 0 would cost a move.
    int word = 0;
#if defined(__AMDGCN__)
    asm volatile("" : "=v"(word));
#endif
    word = __builtin_amdgcn_cvt_pk_fp8_f32(a, b, word, false);
    return __builtin_amdgcn_cvt_pk_fp8_f32(c, d, word, true);
  }
#endif
  return pack<T>(a, b, c, d);
}

}  // namespace quantkernels::gpu::inline arch
