// What lets clang compile a HIP kernel as plain C++: the language's keywords and the builtins.
#pragma once

#include "builtins/arithmetic.hpp"
#include "builtins/conversions.hpp"
#include "builtins/lanes.hpp"
#include "builtins/matrix.hpp"
#include "builtins/memory.hpp"
#include "engine/kernel.hpp"
#include "hip/hip_runtime_api.h"

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Under -femulated-tls each use of the variable asks the simulator, which answers with the LDS.
#define __shared__ thread_local

#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4

using namespace simulator::builtins;  // NOLINT(google-*): as global as the compiler's own.

namespace quantkernels::gpu::inline arch {

/// What `extern __shared__` names. The simulator knows it by its size.
// NOLINTBEGIN(misc-definitions-in-headers): it is weak.
alignas(1024)
    __attribute__((weak)) thread_local unsigned char dynamic_shared[simulator::dynamic_lds_marker];
// NOLINTEND(misc-definitions-in-headers)

}  // namespace quantkernels::gpu::inline arch

namespace simulator {

/// What hipLaunchKernel takes, in place of the stub that HIP's compiler registers.
template <auto kernel, class Parameters>
inline constexpr Kernel kernel_handle{
    .target = QK_SIMULATED_TARGET,
    .parameter_bytes = sizeof(Parameters),
    .run = [](const void* parameters) { kernel(*static_cast<const Parameters*>(parameters)); }};

}  // namespace simulator
