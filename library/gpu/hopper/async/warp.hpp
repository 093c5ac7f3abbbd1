// A thread's place in its warp and warpgroup, and control over their registers.
#pragma once

#include <cstdint>

#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::hopper::inline async {

inline constexpr int warp_size = 32;
inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_size = warpgroup_warps * warp_size;

QK_DEVICE int lane_index() { return thread_index() & (warp_size - 1); }

/// Shows the compiler that the warp agrees, so what follows can stay in uniform registers.
QK_DEVICE int uniform(int number) { return __reduce_max_sync(~0U, number); }

/// Keeps a number in a register, which the compiler would rather work out anew in every loop.
QK_DEVICE int pinned(int number) { return __shfl_sync(~0U, number, lane_index()); }

QK_DEVICE int warp_index() { return __shfl_sync(~0U, thread_index() / warp_size, 0); }

/// True in one lane of a converged warp.
QK_DEVICE bool is_elected() {
  std::uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

/// The block's dynamic shared memory. Left to itself, the compiler finds its address anew in every
/// loop, from a slow special register.
template <class T>
QK_DEVICE T& shared_storage() {
  const std::uint32_t address = __shfl_sync(~0U, shared_address(&shared_memory<T>()), 0);
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// Keeps the compiler from computing what follows from a shared address ahead of a loop.
template <class T>
QK_DEVICE const T& unhoisted(const T& shared) {
  std::uint32_t address = shared_address(&shared);
  asm volatile("" : "+r"(address));
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

/// A warpgroup hands registers back to the block's pool.
template <int registers>
QK_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers>
QK_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

}  // namespace quantkernels::gpu::hopper::inline async
