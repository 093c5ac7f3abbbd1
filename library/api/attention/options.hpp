// The qk-profile options that repeat an attention call.
#pragma once

#include <string>

#include "problem/attention.hpp"
#include "quantkernels/attention.h"

namespace quantkernels::api::attention {

/// Whether v is a view of k (MLA). A plan may have no pointers, and then only a narrower v with k's
/// strides shows that.
bool shows_mla_view(const AttentionProblem& problem);

std::string attention_profile_options(const qk_attention_args& args,
                                      const AttentionProblem& problem);

}  // namespace quantkernels::api::attention
