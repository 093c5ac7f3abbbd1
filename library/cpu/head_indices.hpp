// Refuses indices that are out of range, before anything is written. A GPU cannot.
#pragma once

#include <string_view>

#include "problem/append_kv.hpp"

namespace quantkernels::cpu {

void check_slots_and_positions(const AppendKvProblem& problem);

/// `starts` marks `sequences` sequences among `tokens` tokens, if it is present.
void check_starts(std::string_view name, const Indices& starts, int sequences, int tokens);

}  // namespace quantkernels::cpu
