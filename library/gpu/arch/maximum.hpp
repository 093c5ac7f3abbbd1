// Maxima: of two floats, and of unsigned integers within a word, and across a wave or a block.
#pragma once

#include <cstdint>

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

/// Unlike `fmaxf` and `fminf`, these keep a NaN.
QK_DEVICE float max_or_nan(float a, float b) {
#if defined(QK_HIP)
  return a < b || __builtin_isnan(b) ? b : a;
#else
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#endif
}

QK_DEVICE float min_or_nan(float a, float b) { return -max_or_nan(-a, -b); }

QK_DEVICE std::uint32_t larger(std::uint32_t a, std::uint32_t b) { return a > b ? a : b; }

/// The larger of the low halves, and the larger of the high halves.
QK_DEVICE std::uint32_t larger_halves(std::uint32_t a, std::uint32_t b) {
#if defined(QK_HIP)
  using Halves = std::uint16_t __attribute__((ext_vector_type(2)));
  return detail::bit_cast<std::uint32_t>(
      __builtin_elementwise_max(detail::bit_cast<Halves>(a), detail::bit_cast<Halves>(b)));
#else
  return __vmaxu2(a, b);
#endif
}

/// Over each aligned group of `lanes`, a power of two up to the wave size. The whole wave calls it.
template <int wave_size>
QK_DEVICE std::uint32_t largest_in_lanes(std::uint32_t value, int lanes) {
#if !defined(QK_HIP)
  if (lanes == wave_size) return __reduce_max_sync(0xFFFFFFFFU, value);
#endif
#pragma unroll 1
  for (int mask = 1; mask < lanes; mask *= 2) value = larger(value, shuffle_xor(value, mask));
  return value;
}

/// Over a block of whole waves. Each of its threads calls it, once in a kernel.
template <int wave_size>
QK_DEVICE std::uint32_t largest_in_block(std::uint32_t value, int threads) {
  __shared__ std::uint32_t by_wave[1024 / wave_size];
  const int lane = thread_index() % wave_size;
  value = largest_in_lanes<wave_size>(value, wave_size);
  if (lane == 0) by_wave[thread_index() / wave_size] = value;
  block_barrier();
  return largest_in_lanes<wave_size>(lane * wave_size < threads ? by_wave[lane] : 0, wave_size);
}

}  // namespace quantkernels::gpu::inline arch
