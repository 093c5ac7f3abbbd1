// Indices that a call reads from device memory.
#pragma once

#include <cstdint>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline problem {

/// A list or a table of int32 or int64, on the device.
struct Indices {
  const void* data;  ///< Null in a plan, so ask whether it is present.
  std::int64_t stride;
  std::int64_t column_stride;
  DType type;

  QK_HOST_DEVICE bool is_present() const { return type != DType::none; }
  QK_HOST_DEVICE std::int64_t at(std::int64_t row, int column = 0) const {
    const std::int64_t index = row * stride + column * column_stride;
    return type == DType::int64 ? static_cast<const std::int64_t*>(data)[index]
                                : static_cast<const std::int32_t*>(data)[index];
  }
  /// Of a little-endian entry. Unlike `at`, it does not wait for the load.
  QK_HOST_DEVICE std::uint32_t low_half(std::int64_t row, int column) const {
    const std::int64_t index = row * stride + column * column_stride;
    return static_cast<const std::uint32_t*>(data)[type == DType::int64 ? 2 * index : index];
  }
};

template <class Integer>
QK_HOST_DEVICE int clamped(Integer number, int least, int most) {
  return number < least ? least : number < most ? static_cast<int>(number) : most;
}

}  // namespace quantkernels::inline problem
