// Attention's validation, which its backward pass shares.
#pragma once

#include "api/core/memory_use.hpp"
#include "problem/attention.hpp"
#include "quantkernels/attention.h"

namespace quantkernels::api::attention {

AttentionProblem validate_forward(const qk_attention_args& args, MemoryUse& memory);

}  // namespace quantkernels::api::attention
