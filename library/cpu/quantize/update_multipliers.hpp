// Delayed scaling's update on the CPU. The histories are too small to repay vectors or threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "problem/update_multipliers.hpp"

namespace quantkernels::cpu::quantize {

template <class Config>
struct UpdateMultipliers {
  using Problem = UpdateMultipliersProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch&) {
    for (std::int64_t tensor = 0; tensor < problem.tensors; ++tensor) {
      const StridedFloats history = problem.history(tensor);
      MagnitudeBits amax = 0;
      float carried = 0;
      for (std::int64_t entry = 0; entry < problem.length; ++entry) {
        std::swap(carried, history[entry]);
        amax = std::max(amax, finite_magnitude_of(carried));
      }
      problem.update(tensor, amax);
    }
  }
};

}  // namespace quantkernels::cpu::quantize
