// route on the CPU.
#pragma once

#include "problem/route.hpp"

namespace quantkernels::cpu::moe {

void route(const RouteProblem& problem, int threads);

template <class Config>
struct Route {
  using Problem = RouteProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static void run(const Problem& problem, const Launch& launch) { route(problem, launch.threads); }
};

}  // namespace quantkernels::cpu::moe
