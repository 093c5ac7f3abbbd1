// Clamping to [0, 1], which both vendors do for free on the result of an fp32 instruction.
#pragma once

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

/// For a value that is not NaN.
QK_DEVICE float within_unit_interval(float value) {
#if defined(QK_HIP)
  return __builtin_amdgcn_fmed3f(value, 0.0F, 1.0F);
#else
  return __saturatef(value);
#endif
}

}  // namespace quantkernels::gpu::inline arch
