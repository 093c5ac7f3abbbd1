// Expecting a call to be refused, with a status and in certain words.
#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "quantkernels/call.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels::test {

/// The message holds each of these.
using Fragments = std::initializer_list<std::string_view>;

/// For a C call that this thread has just made.
void expect_failure(qk_status got, Status want, Fragments fragments);
/// For a C++ call, which throws.
void expect_error(const std::function<void()>& call, Status want, Fragments fragments);

/// The same memory, described as another type.
Tensor retyped(const Tensor& tensor, DType dtype);

}  // namespace quantkernels::test
