// The device code of `qk-time-gemm-tilings`.
#pragma once

#include <cstddef>
#include <span>

#include "gpu/hopper/gemm/plan.hpp"

namespace quantkernels::gpu::hopper::gemm {

struct TimedKernel {
  Tile tile;
  void (*launch)(const GemmProblem& problem, const Plan& plan, const Launch& call);
};

/// The tiles of instances/gemm.toml, for e4m3 and bf16, and for int4 and e4m3 weights.
std::span<const TimedKernel> timed_kernels();

/// With bell-shaped values, or for fp32 with scales. The data decides the power, and so the clock.
void fill_randomly(void* data, std::size_t bytes, DType type);

/// The relative L2 distance of one bf16 array from another.
double relative_distance(const void* got, const void* wanted, std::size_t count);

}  // namespace quantkernels::gpu::hopper::gemm
