// The arguments of a fused dropout.
#pragma once

#include <cstdint>

#include "quantkernels/dropout.h"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// Zeroes each element with `probability`, and divides the others by 1 − probability.
/// See `qk_dropout`.
struct Dropout {
  double probability = 0;
  Tensor mask{};  ///< Optional int8, of the tensor's shape: 0 drops, and anything else keeps.
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  Tensor device_seed{};    ///< Optional, one int64: added to seed, so that a graph can change it.
  Tensor device_offset{};  ///< Optional, one int64: added to offset.

  qk_dropout to_c() const {
    return {probability, mask.to_c(), seed, offset, device_seed.to_c(), device_offset.to_c(), {}};
  }
};

}  // namespace quantkernels
