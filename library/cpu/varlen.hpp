// Refuses a varlen batch's offsets that are out of range, before anything is written.
#pragma once

#include <cstdint>

#include "problem/attention_tensors.hpp"

namespace quantkernels::cpu {

/// Returns the number of tokens in sequence `index`.
std::int64_t check_starts(const char* name, const Indices& starts, int index, int tokens);

}  // namespace quantkernels::cpu
