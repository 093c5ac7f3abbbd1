// The checks on a qk_dropout that every operation with one needs.
#pragma once

#include <string>

#include "api/core/memory_use.hpp"
#include "problem/seeded_dropout.hpp"
#include "quantkernels/dropout.h"

namespace quantkernels::api::inline core {

/// Leaves the mask to the caller.
SeededDropout dropout_of(const qk_dropout& given, MemoryUse& memory);

/// qk-profile's option for it.
std::string percent_option(const SeededDropout& dropout);

}  // namespace quantkernels::api::inline core
