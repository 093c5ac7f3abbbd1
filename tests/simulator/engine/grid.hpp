// Runs a launch's blocks on the host's threads.
#pragma once

#include "engine/block.hpp"
#include "hip/hip_runtime_api.h"

namespace simulator {

/// The order changes from block to block and from launch to launch, unless QK_SIMULATED_ORDER is
/// ascending, descending or shuffled.
hipError_t run_grid(const Dispatch& dispatch);

}  // namespace simulator
