// Highway, for the one instruction set that the including instance file names with QK_TARGET_*.
//
// The file is compiled with no -m flags. Only code between HWY_BEFORE_NAMESPACE() and
// HWY_AFTER_NAMESPACE() uses the wider instructions, and it lies in `inline namespace
// HWY_NAMESPACE`, so the linker never hands a caller a copy that its processor cannot run.
// Include every other header before HWY_BEFORE_NAMESPACE(), and give each lambda HWY_ATTR.
#pragma once

#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLE_PCLMUL_AES
#if defined(QK_TARGET_AVX512) || defined(QK_TARGET_VNNI) || defined(QK_TARGET_AVX512BF16) || \
    defined(QK_TARGET_AMX)
#define HWY_BASELINE_TARGETS HWY_AVX3
#elif defined(QK_TARGET_AVX2)
#define HWY_BASELINE_TARGETS HWY_AVX2
#elif defined(QK_TARGET_NEON)
#define HWY_BASELINE_TARGETS HWY_NEON
#else
#define HWY_BASELINE_TARGETS HWY_BASELINE_SCALAR
#endif

#include <hwy/highway.h>

/// 0 where Highway emulates vectors. Its fp16 casts are not IEEE's there.
#define QK_HAS_VECTORS (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

/// Unrolls a short loop fully, so that the arrays that it indexes can live in registers.
#define QK_UNROLL _Pragma("GCC unroll 16")

namespace quantkernels::cpu::inline simd {
inline namespace HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

/// As many lanes of another type as `Floats` has.
template <class T>
using TagOf = hn::Rebind<T, FloatTag>;

inline constexpr int lanes = HWY_LANES(float);

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline simd
