// The exact conversion from OCP E4M3 to fp16, for matrix units that multiply the latter.
#pragma once

#include <cstdint>

#include "gpu/arch/convert.hpp"

namespace quantkernels::gpu::inline arch {

/// Multiplies two fp16 numbers by 256. Subnormal inputs are kept.
QK_DEVICE std::uint32_t fp16_pair_times_256(std::uint32_t pair) {
#if defined(QK_HIP)
  using Halves = _Float16 __attribute__((ext_vector_type(2)));
  return detail::bit_cast<std::uint32_t>(detail::bit_cast<Halves>(pair) * _Float16{256});
#else
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5C005C00U));
  return pair;
#endif
}

QK_DEVICE std::uint32_t e4m3_pair_to_fp16(std::uint16_t pair) {
#if !defined(QK_HIP) && __CUDA_ARCH__ >= 890
  std::uint32_t halves = 0;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
#else
  const std::uint32_t spread = pick_bytes(pair, 0, 0x1404);
  // In fp16's fields, whose exponent bias is greater by 8, the same bits are worth 1/256 as much.
  const std::uint32_t sizes = (spread & 0x7F007F00U) >> 1U;
  // NaN's bits are all ones. They alone carry into the exponent's top bit, which makes fp16's NaN.
  const std::uint32_t nans = (sizes + 0x00800080U) & 0x40004000U;
  return fp16_pair_times_256((spread & 0x80008000U) | nans | sizes);
#endif
}

}  // namespace quantkernels::gpu::inline arch
