// The builtins that compute within one lane.
#pragma once

#include <cstdint>

#include "builtins/vectors.hpp"
#include "engine/kernel.hpp"

namespace simulator {

inline float flushed(float value, float smallest_normal = 0x1p-126F) {
  return __builtin_fabsf(value) < smallest_normal ? __builtin_copysignf(0, value) : value;
}

inline int byte_of(int word, int byte, bool is_signed) {
  const int bits = word >> 8 * byte & 0xFF;
  return is_signed ? (bits ^ 0x80) - 0x80 : bits;
}

inline namespace builtins {

// The transcendental instructions have no subnormals. The host's are more accurate.
inline float __builtin_amdgcn_exp2f(float x) { return flushed(__builtin_exp2f(x)); }
inline float __builtin_amdgcn_logf(float x) { return __builtin_log2f(flushed(x)); }
inline float __builtin_amdgcn_rcpf(float x) { return flushed(1 / flushed(x)); }

/// With a NaN among them, the least of the others.
inline float __builtin_amdgcn_fmed3f(float a, float b, float c) {
  const float low = __builtin_fminf(a, b);
  if (a != a || b != b || c != c) return __builtin_fminf(low, c);
  return __builtin_fmaxf(low, __builtin_fminf(__builtin_fmaxf(a, b), c));
}

inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
  const std::uint64_t bytes = std::uint64_t{high} << 32U | low;
  unsigned result = 0;
  for (unsigned shift = 0; shift < 32; shift += 8) {
    const unsigned selector = selectors >> shift & 0xFFU;
    unsigned byte = selector == 12 ? 0 : 0xFF;
    if (selector < 8) {
      byte = bytes >> 8 * selector & 0xFFU;
    } else if (selector < 12) {  // The sign of a 16-bit half.
      byte = (bytes >> (16 * (selector - 8) + 15) & 1U) * 0xFFU;
    }
    result |= byte << shift;
  }
  return result;
}

inline float __builtin_amdgcn_fdot2(F16x2 a, F16x2 b, float sum, bool /*clamps*/) {
  F32x2 x = __builtin_convertvector(a, F32x2);
  F32x2 y = __builtin_convertvector(b, F32x2);
#if defined(__gfx90a__)
  x = {flushed(x[0], 0x1p-14F), flushed(x[1], 0x1p-14F)};
  y = {flushed(y[0], 0x1p-14F), flushed(y[1], 0x1p-14F)};
#endif
  return x[0] * y[0] + x[1] * y[1] + sum;
}

inline int __builtin_amdgcn_sudot4(bool is_a_signed, int a, bool is_b_signed, int b, int sum,
                                   bool clamps) {
  if (clamps) fault("clamping is not modelled");
  auto total = static_cast<unsigned>(sum);
  for (int byte = 0; byte < 4; ++byte) {
    total += byte_of(a, byte, is_a_signed) * byte_of(b, byte, is_b_signed);
  }
  return static_cast<int>(total);
}

inline int __builtin_amdgcn_sdot4(int a, int b, int sum, bool clamps) {
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, clamps);
}

}  // namespace builtins
}  // namespace simulator
