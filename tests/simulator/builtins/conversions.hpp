// The builtins that convert between floating-point formats.
#pragma once

#include <cstdint>

#include "builtins/vectors.hpp"
#include "engine/kernel.hpp"

namespace simulator {

inline float value_of(Format format, unsigned word, int byte) {
  return code_values(format)[word >> 8 * byte & 0xFFU];
}

inline F32x2 values_of(Format format, unsigned word, bool is_high) {
  return {value_of(format, word, is_high ? 2 : 0), value_of(format, word, is_high ? 3 : 1)};
}

inline int with_codes(Format format, float a, float b, unsigned word, bool is_high) {
  const unsigned pair = nearest_code(format, a) | unsigned{nearest_code(format, b)} << 8U;
  return static_cast<int>(is_high ? (word & 0xFFFFU) | pair << 16U : (word & 0xFFFF0000U) | pair);
}

/// gfx950's scaled conversions read only the scale's exponent.
inline float exponent_of(float scale) {
  return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, scale) & 0x7F800000U);
}

inline F32x2 fp4_values_of(unsigned word, int byte) {
  return {fp4_value(word >> 8 * byte), fp4_value(word >> (8 * byte + 4))};
}

inline _Float16 toward_zero(float value) {
  const auto nearest = static_cast<_Float16>(value);
  if (!(__builtin_fabsf(nearest) > __builtin_fabsf(value))) return nearest;
  return __builtin_bit_cast(_Float16, static_cast<short>(__builtin_bit_cast(short, nearest) - 1));
}

inline namespace builtins {

#define QK_CONVERSIONS(format)                                                                    \
  inline float __builtin_amdgcn_cvt_f32_##format(unsigned word, int byte) {                       \
    return value_of(Format::format, word, byte);                                                  \
  }                                                                                               \
  inline F32x2 __builtin_amdgcn_cvt_pk_f32_##format(unsigned word, bool is_high) {                \
    return values_of(Format::format, word, is_high);                                              \
  }                                                                                               \
  inline int __builtin_amdgcn_cvt_pk_##format##_f32(float a, float b, unsigned word,              \
                                                    bool is_high) {                               \
    return with_codes(Format::format, a, b, word, is_high);                                       \
  }                                                                                               \
  inline F16x2 __builtin_amdgcn_cvt_scalef32_pk_f16_##format(unsigned word, float scale,          \
                                                             bool is_high) {                      \
    return __builtin_convertvector(values_of(Format::format, word, is_high) * exponent_of(scale), \
                                   F16x2);                                                        \
  }                                                                                               \
  inline Bf16x2 __builtin_amdgcn_cvt_scalef32_pk_bf16_##format(unsigned word, float scale,        \
                                                               bool is_high) {                    \
    const auto bits =                                                                             \
        __builtin_bit_cast(I16x4, values_of(Format::format, word, is_high) * exponent_of(scale)); \
    return __builtin_bit_cast(Bf16x2, I16x2{bits[1], bits[3]});                                   \
  }

QK_CONVERSIONS(fp8)
QK_CONVERSIONS(bf8)
#undef QK_CONVERSIONS

inline F16x2 __builtin_amdgcn_cvt_scalef32_pk_f16_fp4(unsigned word, float scale, int byte) {
  return __builtin_convertvector(fp4_values_of(word, byte) * exponent_of(scale), F16x2);
}

inline Bf16x2 __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(unsigned word, float scale, int byte) {
  const auto bits = __builtin_bit_cast(I16x4, fp4_values_of(word, byte) * exponent_of(scale));
  return __builtin_bit_cast(Bf16x2, I16x2{bits[1], bits[3]});
}

inline F16x2 __builtin_amdgcn_cvt_pkrtz(float a, float b) {
  return {toward_zero(a), toward_zero(b)};
}

}  // namespace builtins
}  // namespace simulator
