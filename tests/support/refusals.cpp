#include "support/refusals.hpp"

#include <gtest/gtest.h>

#include <string>

#include "support/fixtures.hpp"

namespace quantkernels::test {
namespace {

void expect_outcome(Status got, const std::string& message, Status want, Fragments fragments) {
  EXPECT_EQ(got, want) << message;
  for (const std::string_view fragment : fragments) {
    EXPECT_NE(message.find(fragment), std::string::npos)
        << "'" << message << "' lacks '" << fragment << "'";
  }
}

}  // namespace

void expect_failure(qk_status got, Status want, Fragments fragments) {
  expect_outcome(static_cast<Status>(got), got == QK_OK ? "" : qk_last_error(), want, fragments);
}

void expect_error(const std::function<void()>& call, Status want, Fragments fragments) {
  try {
    call();
    expect_outcome(Status::ok, "", want, fragments);
  } catch (const Error& error) {
    expect_outcome(error.status(), error.what(), want, fragments);
  }
}

Tensor retyped(const Tensor& tensor, DType dtype) {
  return {tensor.data(), dtype, tensor.shape(), tensor.strides()};
}

}  // namespace quantkernels::test
