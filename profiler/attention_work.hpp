// How much of an attention problem its mask leaves.
#pragma once

#include "reference/attention_case.hpp"

namespace quantkernels::profiler {

/// The unmasked part of one head of some sequences.
struct Visible {
  double pairs;  ///< An area between diagonals, so that a square causal problem counts half.
  double keys;
};

Visible visible_part(const reference::AttentionCase& problem);

}  // namespace quantkernels::profiler
