// Inverse square roots, to within two units in the last place, that need no device library.
#pragma once

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

#if defined(QK_HIP)
QK_DEVICE float inverse_square_root(float value) { return 1 / __builtin_sqrtf(value); }
QK_DEVICE double inverse_square_root(double value) { return 1 / __builtin_sqrt(value); }
#else
QK_DEVICE float inverse_square_root(float value) { return rsqrtf(value); }
QK_DEVICE double inverse_square_root(double value) { return rsqrt(value); }
#endif

}  // namespace quantkernels::gpu::inline arch
