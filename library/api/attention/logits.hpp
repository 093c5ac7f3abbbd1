// Validates attention's softmax scale, mask and score modifiers.
#pragma once

#include "api/core/memory_use.hpp"
#include "problem/attention.hpp"
#include "quantkernels/attention.h"

namespace quantkernels::api::attention {

/// Fills those parts of a problem whose sizes and lengths are known.
void add_logit_options(const qk_attention_args& args, AttentionProblem& problem, MemoryUse& memory);

}  // namespace quantkernels::api::attention
