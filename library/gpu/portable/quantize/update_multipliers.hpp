// Delayed scaling's update, with one block for each tensor's history.
#pragma once

#include <cstdint>

#include "gpu/arch/maximum.hpp"
#include "gpu/common/pdl.hpp"
#include "problem/update_multipliers.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int history_threads = 256;

struct UpdateParameters {
  std::int64_t first_block;
  UpdateMultipliersProblem problem;
};

template <class Target>
__global__ void __launch_bounds__(history_threads)
    update_history(const UpdateParameters parameters) {
  const UpdateMultipliersProblem& problem = parameters.problem;
  const std::int64_t tensor = parameters.first_block + block_index();
  const StridedFloats history = problem.history(tensor);
  pdl_wait_and_release();

  // From the oldest part to the newest, so that each entry is read before it is overwritten.
  MagnitudeBits amax = 0;
  for (std::int64_t end = problem.length; end > 0; end -= history_threads) {
    const std::int64_t entry = end - history_threads + thread_index();
    const float value = entry >= 0 ? history[entry] : 0.0F;
    amax = larger(amax, finite_magnitude_of(value));
    block_barrier();
    if (entry >= 0 && entry + 1 < problem.length) history[entry + 1] = value;
  }
  amax = largest_in_block<Target::wave_size>(amax, history_threads);
  if (thread_index() != 0) return;
  history[0] = 0;
  problem.update(tensor, amax);
}

template <class Config>
struct UpdateMultipliers {
  using Problem = UpdateMultipliersProblem;
  using Target = typename Config::Target;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static void run(const Problem& problem, const Launch& call) {
    UpdateParameters parameters{0, problem};
    launch_blocks<Target, update_history<Target>>(problem.tensors, history_threads, call,
                                                  parameters);
  }
};

}  // namespace quantkernels::gpu::portable::quantize
