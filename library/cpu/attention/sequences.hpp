// On the CPU, attention's lengths and page tables are checked before anything is written.
#pragma once

#include "problem/attention.hpp"

namespace quantkernels::cpu::attention {

/// Throws if one of the sequence's lengths, offsets or live pages is out of range.
Sequence checked_sequence(const AttentionProblem& problem, int index);

}  // namespace quantkernels::cpu::attention
