// The tiling that the cost model chooses for a problem.
#pragma once

#include "base/kernel.hpp"
#include "gpu/hopper/gemm/layout.hpp"

namespace quantkernels::gpu::hopper::gemm {

struct Plan {
  Schedule schedule;
  SharedLayout layout;
  double microseconds;
};

/// For a problem that is not empty.
Plan plan_of(Tile tile, const GemmProblem& problem, const DeviceProperties& device);

}  // namespace quantkernels::gpu::hopper::gemm
