// The time of an operation that passes once over its elements.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/kernel.hpp"
#include "cpu/simd/simd.hpp"

namespace quantkernels::cpu::inline simd {
inline namespace HWY_NAMESPACE {

inline double row_work_cost(std::int64_t elements, const DeviceProperties& device) {
  constexpr double per_microsecond = 400.0 * (QK_HAS_VECTORS ? lanes : 1);
  return (1.0 + static_cast<double>(elements)) / per_microsecond /
         std::max(device.compute_units, 1);
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline simd
