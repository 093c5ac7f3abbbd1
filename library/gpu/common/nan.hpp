// Marking a result whose type is known only at run time, in as little code as can be.
#pragma once

#include <cstdint>

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline common {

/// int8 has no NaN, and gets 0.
QK_DEVICE void store_nan(std::uint8_t* element, DType type, int bytes) {
#pragma unroll 1
  for (int byte = 0; byte < bytes - 1; ++byte) element[byte] = 0xFF;
  element[bytes - 1] = type == DType::int8 ? 0 : type == DType::e4m3fnuz ? 0x80 : 0x7F;
}

}  // namespace quantkernels::gpu::inline common
