// The exception that the C++ API throws.
#pragma once

#include <stdexcept>
#include <string>

#include "quantkernels/core.h"

namespace quantkernels {

enum class Status : qk_status {
  ok = QK_OK,
  invalid = QK_INVALID,
  unsupported = QK_UNSUPPORTED,
  not_built = QK_NOT_BUILT,
  workspace_too_small = QK_WORKSPACE_TOO_SMALL,
  device_error = QK_DEVICE_ERROR,
};

class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  Status status() const noexcept { return status_; }

 private:
  Status status_;
};

namespace detail {

inline void throw_on_failure(qk_status status) {
  if (status != QK_OK) throw Error(static_cast<Status>(status), qk_last_error());
}

}  // namespace detail
}  // namespace quantkernels
