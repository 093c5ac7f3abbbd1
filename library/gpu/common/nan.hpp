// Marking a result whose type is known only at run time, in as little code as can be.
#pragma once

#include <cstdint>

#include "formats/traits.hpp"
#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline common {

/// int8 has no NaN, and gets 0.
QK_DEVICE void store_nan(void* data, std::int64_t index, DType type) {
  const int bytes = size_of(type);
  auto* element = static_cast<std::uint8_t*>(data) + index * bytes;
#pragma unroll 1
  for (int byte = 0; byte < bytes - 1; ++byte) element[byte] = 0xFF;
  element[bytes - 1] = format_of(type).nan_byte;
}

}  // namespace quantkernels::gpu::inline common
