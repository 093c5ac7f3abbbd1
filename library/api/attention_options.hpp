// The qk-profile options that repeat an attention call.
#pragma once

#include <string>

#include "problem/attention.hpp"

namespace quantkernels::api {

std::string attention_profile_options(const AttentionProblem& problem);

}  // namespace quantkernels::api
