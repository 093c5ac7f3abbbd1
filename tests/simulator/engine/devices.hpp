// The simulated machine: QK_SIMULATED_GPUS lists its GPUs' targets, by default the build's.
#pragma once

#include <string>

#include "engine/kernel.hpp"
#include "hip/hip_runtime_api.h"

namespace simulator {

/// The calling host thread's current GPU.
const Chip& current_chip();

/// With QK_SIMULATED_LOADER=strict, an earlier GPU of another target hides the current one's
/// kernels, as in the HIP runtimes that stop at the first GPU that a file has no code for.
bool loader_reaches_current_chip();

/// Sets what hipGetLastError and hipGetErrorString give.
hipError_t fail(hipError_t error, std::string why);

}  // namespace simulator
