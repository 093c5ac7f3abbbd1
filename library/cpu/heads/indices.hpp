// Refuses indices that are out of range, before anything is written. A GPU cannot.
#pragma once

#include "problem/append_kv.hpp"

namespace quantkernels::cpu::heads {

void check_slots_and_positions(const AppendKvProblem& problem);

}  // namespace quantkernels::cpu::heads
