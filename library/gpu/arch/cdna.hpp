// What a hand-scheduled loop needs of CDNA's compiler and sequencer.
#pragma once

#include <cstdint>

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

/// Moves a value that the whole wave shares to a scalar register.
QK_DEVICE int wave_uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

/// Whether `test(i)` holds for each i in each lane. The whole wave calls it.
template <int count, class Test>
QK_DEVICE bool holds_in_wave(Test test) {
  std::uint64_t lanes = ~0ULL;
  QK_UNROLL for (int i = 0; i < count; ++i) lanes &= __builtin_amdgcn_ballot_w64(test(i));
  return lanes == ~0ULL;
}

/// One instruction adds or multiplies both.
using FloatPair = float __attribute__((ext_vector_type(2)));

QK_DEVICE void packed_fma(float& x, float& y, float factor, float addend) {
  const FloatPair result =
      __builtin_elementwise_fma(FloatPair{x, y}, FloatPair(factor), FloatPair(addend));
  x = result[0];
  y = result[1];
}

/// Keeps the compiler from pairing this value with another.
QK_DEVICE float kept_scalar(float value) {
  asm volatile("" : "+v"(value));
  return value;
}

/// Only VALU and scalar instructions may be moved across this point.
QK_DEVICE void keep_mma_order() { __builtin_amdgcn_sched_barrier(0x406); }

/// Of the waves on a SIMD, the one with the highest priority issues first.
template <int priority>
QK_DEVICE void set_priority() {
  __builtin_amdgcn_s_setprio(priority);
}

}  // namespace quantkernels::gpu::inline arch
