// Lets bf16 queries meet an 8-bit KV cache, which is widened to fp16.
#pragma once

#include <cstdint>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/arch/memory.hpp"

namespace quantkernels::gpu::inline common {

/// Scales a row of bf16, which `lanes` lanes share, by the power of two that takes it to the top of
/// fp16's range. That then holds 32 binades of it exactly. Returns the inverse.
template <int wave_size, int count>
QK_DEVICE float fit_to_fp16(Words<4> (&vectors)[count], int lanes) {
  constexpr std::uint32_t top = 14U << 23U;
  std::uint32_t exponents = 0;
  QK_UNROLL for (const Words<4>& each : vectors) {
    QK_UNROLL for (const std::uint32_t word : each.at) {
      exponents = larger_halves(exponents, word & 0x7F807F80U);
    }
  }
  const std::uint32_t binade = larger(exponents & 0xFFFF0000U, exponents << 16U);
  const std::uint32_t unit =
      larger(largest_in_lanes<wave_size>(binade, lanes), top + (1U << 23U)) - top;
  const auto inverse = detail::bit_cast<float>((254U << 23U) - unit);
  QK_UNROLL for (Words<4>& each : vectors) {
    QK_UNROLL for (std::uint32_t& word : each.at) {
      float pair[2];
      unpack<Bf16>(word, pair);
      word = pack<Fp16>(pair[0] * inverse, pair[1] * inverse);
    }
  }
  return detail::bit_cast<float>(unit);
}

}  // namespace quantkernels::gpu::inline common
