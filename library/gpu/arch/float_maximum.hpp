// The largest magnitude among fp32 values, without hiding a NaN.
#pragma once

#include "formats/scales.hpp"
#include "gpu/arch/maximum.hpp"

namespace quantkernels::gpu::inline arch {

/// A NaN may become another NaN. NVIDIA needs one instruction, where clearing the sign takes two.
QK_DEVICE MagnitudeBits larger_magnitude(MagnitudeBits amax, float value) {
#if defined(QK_HIP)
  return larger(amax, magnitude_of(value));
#else
  float raised = 0;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(raised) : "f"(float_of(amax)), "f"(fabsf(value)));
  return bits_of(raised);
#endif
}

}  // namespace quantkernels::gpu::inline arch
