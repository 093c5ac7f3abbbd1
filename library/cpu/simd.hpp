// Highway, for the one instruction set that the including instance file names with QK_TARGET_*.
//
// The file is compiled with no -m flags. Only code between HWY_BEFORE_NAMESPACE() and
// HWY_AFTER_NAMESPACE() uses the wider instructions, and it lies in `inline namespace
// HWY_NAMESPACE`, so the linker never hands a caller a copy that its processor cannot run.
#pragma once

#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLE_PCLMUL_AES
#if defined(QK_TARGET_AVX512)
#define HWY_BASELINE_TARGETS HWY_AVX3
#elif defined(QK_TARGET_AVX2)
#define HWY_BASELINE_TARGETS HWY_AVX2
#elif defined(QK_TARGET_NEON)
#define HWY_BASELINE_TARGETS HWY_NEON
#else
#define HWY_BASELINE_TARGETS HWY_BASELINE_SCALAR
#endif

#include <hwy/highway.h>

namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu
