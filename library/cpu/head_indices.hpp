// Refuses indices that are out of range, before anything is written. A GPU cannot.
#pragma once

#include <cstdint>

#include "problem/append_kv.hpp"

namespace quantkernels::cpu {

void check_slots_and_positions(const AppendKvProblem& problem);

/// Returns the number of tokens in sequence `index` of a packed batch.
std::int64_t check_starts(const char* name, const Indices& starts, int index, int tokens);

}  // namespace quantkernels::cpu
