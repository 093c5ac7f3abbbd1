// MFMA and WMMA: every dense, single-block form of 8 bits or more that sums in 32 bits or more, and
// gfx950's block-scaled forms with 4 bits too.
#pragma once

#include <cstdint>

#include "builtins/vectors.hpp"
#include "engine/matrix.hpp"

namespace simulator {

template <Shape shape, class Operand, class Sums>
Sums multiplied(Format a_format, const Operand& a, Format b_format, const Operand& b, Sums sums) {
  MatrixOperands operands{&a, &b, &sums, a_format, b_format};
  issue(multiply<shape>, &operands);
  return sums;
}

inline Format f8f6f4_format(int selector) {
  if (selector == 2 || selector == 3) fault("6-bit operands are not modelled");
  return selector == 0 ? Format::fp8 : selector == 1 ? Format::bf8 : Format::fp4;
}

inline std::uint8_t byte_of(int word, int byte) {
  return static_cast<std::uint8_t>(word >> 8 * byte);
}

inline namespace builtins {

#define QK_MFMA(name, shape, a_format, b_format, Operand, Sums)                              \
  inline Sums __builtin_amdgcn_mfma_##name(Operand a, Operand b, Sums c, int cbsz, int abid, \
                                           int blgp) {                                       \
    if ((cbsz | abid | blgp) != 0) fault("MFMA's broadcasts are not modelled");              \
    return multiplied<shape>(Format::a_format, a, Format::b_format, b, c);                   \
  }

// The second overload is for scales that are the constant 0, as opposed to a 0 at run time. With
// those the compiler takes the instruction that has no scales.
#define QK_SCALED_MFMA(name, shape, Sums)                                                    \
  inline Sums __builtin_amdgcn_mfma_scale_##name(I32x8 a, I32x8 b, Sums c, int a_format,     \
                                                 int b_format, int a_byte, int a_scales,     \
                                                 int b_byte, int b_scales) {                 \
    MatrixOperands operands{&a,                                                              \
                            &b,                                                              \
                            &c,                                                              \
                            f8f6f4_format(a_format),                                         \
                            f8f6f4_format(b_format),                                         \
                            byte_of(a_scales, a_byte),                                       \
                            byte_of(b_scales, b_byte)};                                      \
    issue(multiply_scaled<shape>, &operands);                                                \
    return c;                                                                                \
  }                                                                                          \
  inline Sums __builtin_amdgcn_mfma_scale_##name(I32x8 a, I32x8 b, Sums c, int a_format,     \
                                                 int b_format, int /*a_byte*/, int a_scales, \
                                                 int /*b_byte*/, int b_scales)               \
      __attribute__((enable_if(a_scales == 0 && b_scales == 0, "no scales"))) {              \
    if (a_format > 1 || b_format > 1) fault("only FP8 is modelled without scales");          \
    return multiplied<shape>(f8f6f4_format(a_format), a, f8f6f4_format(b_format), b, c);     \
  }

#define QK_WMMA(name, shape, a_format, b_format, Operand)                                 \
  inline F32x8 __builtin_amdgcn_wmma_f32_16x16x16_##name(Operand a, Operand b, F32x8 c) { \
    return multiplied<shape>(Format::a_format, a, Format::b_format, b, c);                \
  }

#define QK_INTEGER_WMMA(name, shape, Operand)                                           \
  inline I32x8 __builtin_amdgcn_wmma_i32_16x16x16_##name(                               \
      bool is_a_signed, Operand a, bool is_b_signed, Operand b, I32x8 c, bool clamps) { \
    if (clamps) fault("clamping is not modelled");                                      \
    return multiplied<shape>(is_a_signed ? Format::i8 : Format::u8, a,                  \
                             is_b_signed ? Format::i8 : Format::u8, b, c);              \
  }

// From gfx90a.
QK_MFMA(f64_16x16x4f64, mfma_f64, f64, f64, double, F64x4)
QK_MFMA(f32_16x16x4f32, mfma(16, 4), f32, f32, float, F32x4)
QK_MFMA(f32_32x32x2f32, mfma(32, 2), f32, f32, float, F32x16)
QK_MFMA(f32_16x16x16f16, mfma(16, 16), f16, f16, F16x4, F32x4)
QK_MFMA(f32_32x32x8f16, mfma(32, 8), f16, f16, F16x4, F32x16)
QK_MFMA(f32_16x16x16bf16_1k, mfma(16, 16), bf16, bf16, I16x4, F32x4)
QK_MFMA(f32_32x32x8bf16_1k, mfma(32, 8), bf16, bf16, I16x4, F32x16)
QK_MFMA(i32_16x16x16i8, mfma(16, 16), i8, i8, int, I32x4)
QK_MFMA(i32_32x32x8i8, mfma(32, 8), i8, i8, int, I32x16)

// From gfx942.
QK_MFMA(f32_16x16x8_xf32, mfma(16, 8), xf32, xf32, F32x2, F32x4)
QK_MFMA(f32_32x32x4_xf32, mfma(32, 4), xf32, xf32, F32x2, F32x16)
QK_MFMA(i32_16x16x32_i8, mfma(16, 32), i8, i8, std::int64_t, I32x4)
QK_MFMA(i32_32x32x16_i8, mfma(32, 16), i8, i8, std::int64_t, I32x16)
QK_MFMA(f32_16x16x32_fp8_fp8, mfma(16, 32), fp8, fp8, std::int64_t, F32x4)
QK_MFMA(f32_32x32x16_fp8_fp8, mfma(32, 16), fp8, fp8, std::int64_t, F32x16)
QK_MFMA(f32_16x16x32_fp8_bf8, mfma(16, 32), fp8, bf8, std::int64_t, F32x4)
QK_MFMA(f32_32x32x16_fp8_bf8, mfma(32, 16), fp8, bf8, std::int64_t, F32x16)
QK_MFMA(f32_16x16x32_bf8_fp8, mfma(16, 32), bf8, fp8, std::int64_t, F32x4)
QK_MFMA(f32_32x32x16_bf8_fp8, mfma(32, 16), bf8, fp8, std::int64_t, F32x16)
QK_MFMA(f32_16x16x32_bf8_bf8, mfma(16, 32), bf8, bf8, std::int64_t, F32x4)
QK_MFMA(f32_32x32x16_bf8_bf8, mfma(32, 16), bf8, bf8, std::int64_t, F32x16)

// From gfx950.
QK_MFMA(f32_16x16x32_f16, mfma(16, 32), f16, f16, F16x8, F32x4)
QK_MFMA(f32_32x32x16_f16, mfma(32, 16), f16, f16, F16x8, F32x16)
QK_MFMA(f32_16x16x32_bf16, mfma(16, 32), bf16, bf16, Bf16x8, F32x4)
QK_MFMA(f32_32x32x16_bf16, mfma(32, 16), bf16, bf16, Bf16x8, F32x16)
QK_MFMA(i32_16x16x64_i8, mfma(16, 64), i8, i8, I32x4, I32x4)
QK_MFMA(i32_32x32x32_i8, mfma(32, 32), i8, i8, I32x4, I32x16)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wgcc-compat"
QK_SCALED_MFMA(f32_16x16x128_f8f6f4, mfma(16, 128), F32x4)
QK_SCALED_MFMA(f32_32x32x64_f8f6f4, mfma(32, 64), F32x16)
#pragma clang diagnostic pop

QK_WMMA(f16_w32, wmma_gfx11, f16, f16, F16x16)
QK_WMMA(bf16_w32, wmma_gfx11, bf16, bf16, I16x16)
QK_INTEGER_WMMA(iu8_w32, wmma_gfx11, I32x4)

QK_WMMA(f16_w32_gfx12, wmma_gfx12_halves, f16, f16, F16x8)
QK_WMMA(bf16_w32_gfx12, wmma_gfx12_halves, bf16, bf16, I16x8)
QK_WMMA(fp8_fp8_w32_gfx12, wmma_gfx12_bytes, fp8, fp8, I32x2)
QK_WMMA(fp8_bf8_w32_gfx12, wmma_gfx12_bytes, fp8, bf8, I32x2)
QK_WMMA(bf8_fp8_w32_gfx12, wmma_gfx12_bytes, bf8, fp8, I32x2)
QK_WMMA(bf8_bf8_w32_gfx12, wmma_gfx12_bytes, bf8, bf8, I32x2)
QK_INTEGER_WMMA(iu8_w32_gfx12, wmma_gfx12_bytes, I32x2)

#undef QK_MFMA
#undef QK_SCALED_MFMA
#undef QK_WMMA
#undef QK_INTEGER_WMMA

}  // namespace builtins
}  // namespace simulator
