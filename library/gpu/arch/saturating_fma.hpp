// A multiply-add that does not overflow.
#pragma once

#include <limits>

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

/// a × b + c, for b in (0, 2), which is finite even for the lowest `a`. −∞ and NaN pass through.
QK_DEVICE float saturating_fma(float a, float b, float c) {
#if defined(QK_HIP)
  // The tiny multiple of `a` changes no number, and brings back the −∞ or NaN that the clamp loses.
  const float clamped = __builtin_fmaxf(a, std::numeric_limits<float>::lowest() / 2);
  return __builtin_fmaf(__builtin_fmaf(a, 0x1p-100F, clamped), b, c);
#else
  return __fmaf_rz(a, b, c);  // Rounding toward zero never overflows.
#endif
}

}  // namespace quantkernels::gpu::inline arch
