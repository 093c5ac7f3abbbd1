// The mistakes that callers make, drawn at random. Each function says what it did.
#pragma once

#include <string>

#include "robustness/call.hpp"

namespace quantkernels::test {

/// Near `usual`, small, negative, at a stated limit, or at the edge of an integer type.
std::int64_t awkward_number(reference::Random& random, std::int64_t usual);

/// The call that is drawn at the new sizes still has tensors that fit each other.
std::string mutate(Sizes& sizes, reference::Random& random);

/// Spoils one argument, or one field of the context. The call may remain valid.
std::string mutate(Call& call);

}  // namespace quantkernels::test
