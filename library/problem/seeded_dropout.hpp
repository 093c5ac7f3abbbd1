// A validated qk_dropout, without its mask.
#pragma once

#include <cstdint>

#include "numerics/dropout.hpp"

namespace quantkernels::inline problem {

/// A dropped element becomes 0 whatever it held; a kept one is multiplied by `keep_scale`.
struct SeededDropout {
  double keep_scale = 1;
  DropoutStream host_stream{};
  const std::uint64_t* device_seed = nullptr;
  const std::uint64_t* device_offset = nullptr;

  QK_HOST_DEVICE bool is_on() const { return keep_scale != 1; }

  /// Reads the device's memory.
  QK_HOST_DEVICE DropoutStream stream() const {
    return {host_stream.seed + (device_seed != nullptr ? *device_seed : 0),
            host_stream.offset + (device_offset != nullptr ? *device_offset : 0),
            host_stream.threshold};
  }
};

}  // namespace quantkernels::inline problem
