// RoPE, as `append_kv` takes it.
#pragma once

#include <cstdint>

#include "quantkernels/append_kv.h"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// Which columns RoPE rotates as a pair.
enum class RotaryLayout : qk_rotary_layout {
  half_split = QK_ROTARY_HALF_SPLIT,
  interleaved = QK_ROTARY_INTERLEAVED,
};

struct Rotary {
  Tensor positions{};  ///< [tokens], or [axes, tokens] with `axes`; int32 or int64
  Tensor cos{};        ///< [positions, pairs]; fp32 or the inputs' type
  Tensor sin{};
  RotaryLayout layout = RotaryLayout::half_split;
  std::int64_t offset = 0;  ///< The first of the 2 × pairs columns that are rotated
  Tensor axes{};            ///< Optional [pairs], int32 or int64: each pair's row of `positions`
};

}  // namespace quantkernels
