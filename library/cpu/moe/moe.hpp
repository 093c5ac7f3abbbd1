// moe's own steps on the CPU. Beside its GEMMs they take too little time to need vectors.
#pragma once

#include "problem/moe.hpp"

namespace quantkernels::cpu::moe {

void permute(const MoeProblem& problem, int threads);
void combine(const MoeProblem& problem, int threads);

template <class Config>
struct Moe {
  using Problem = MoeProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& launch) {
    problem.step == MoeStep::permute ? permute(problem, launch.threads)
                                     : combine(problem, launch.threads);
  }
};

}  // namespace quantkernels::cpu::moe
