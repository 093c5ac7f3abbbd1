// The hardware's base-2 exponential, logarithm and reciprocal, good to about 2⁻²².
// Subnormals count as zero.
#pragma once

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

#if defined(QK_HIP)

QK_DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
QK_DEVICE float fast_log2(float x) { return __builtin_amdgcn_logf(x); }
QK_DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

#else

QK_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

QK_DEVICE float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

QK_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#endif

}  // namespace quantkernels::gpu::inline arch
