// A validated update of delayed scaling's multipliers.
#pragma once

#include <cstdint>

#include "base/kernel.hpp"
#include "formats/scales.hpp"

namespace quantkernels::inline problem {

struct StridedFloats {
  float* data;  ///< Null for an absent tensor.
  std::int64_t stride;

  QK_HOST_DEVICE float& operator[](std::int64_t index) const { return data[index * stride]; }
};

struct UpdateMultipliersProblem {
  static constexpr const char* operation = "update_multipliers";

  DType format;
  std::int64_t tensors;
  std::int64_t length;  ///< At least 1.
  StridedFloats newest_entries;
  std::int64_t entry_stride;
  StridedFloats multipliers;
  StridedFloats max_values;
  StridedFloats scales;
  float factor;  ///< 2^-margin, times the format's largest value unless there are `max_values`.

  QK_HOST_DEVICE StridedFloats history(std::int64_t tensor) const {
    return {&newest_entries[tensor], entry_stride};
  }

  QK_HOST_DEVICE void update(std::int64_t tensor, MagnitudeBits amax) const {
    const float target = factor * (max_values.data != nullptr ? max_values[tensor] : 1.0F);
    const float multiplier = next_multiplier(multipliers[tensor], amax, target);
    multipliers[tensor] = multiplier;
    if (scales.data != nullptr) scales[tensor] = with_canonical_nan(1.0F / multiplier);
  }

  InstanceKey key() const { return InstanceKey({format}); }
  bool is_empty() const { return tensors == 0; }
};

}  // namespace quantkernels::inline problem
