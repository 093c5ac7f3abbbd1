// Attention's sliding window.
#pragma once

#include <cstdint>

#include "quantkernels/attention.h"

namespace quantkernels {

/// How many keys a query attends to on each side of its diagonal.
struct Window {
  static constexpr std::int64_t unbounded = QK_WINDOW_UNBOUNDED;

  std::int64_t left = unbounded;
  std::int64_t right = unbounded;
};

}  // namespace quantkernels
