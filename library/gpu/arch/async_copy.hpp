// Copies from global to shared memory that bypass the registers, where the hardware has them.
#pragma once

#include <cstdint>

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

#if defined(QK_HIP)

inline constexpr bool has_async_copy = false;

// Declared so that a discarded `if constexpr` branch may name them.
__device__ void copy_16_bytes_async(void* shared, const void* global, bool exists);
__device__ void wait_for_async_copies();

QK_DEVICE void close_copy_group() {}
template <int pending>
QK_DEVICE void wait_for_copy_groups() {}

/// Waits for this thread's loads to registers. Where a branch might skip their use, the compiler
/// would otherwise wait when it reuses those registers, and so for newer loads too.
QK_DEVICE void wait_for_staged_loads() {
#if defined(__GFX9__)
  __builtin_amdgcn_s_waitcnt(0x0F70);  // vmcnt(0)
#else
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
#endif
}

#else

inline constexpr bool has_async_copy = true;

QK_DEVICE std::uint32_t shared_address(const void* shared) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared));
}

/// Unless the source `exists`, reads nothing and writes zeros.
QK_DEVICE void copy_16_bytes_async(void* shared, const void* global, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(exists ? 16 : 0)
               : "memory");
}

/// Waits for this thread's copies. Other threads see them after a barrier.
QK_DEVICE void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

QK_DEVICE void wait_for_staged_loads() {}

/// Makes a group of the copies that this thread has started since the last one, even of none.
QK_DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but the newest `pending` groups.
template <int pending>
QK_DEVICE void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory");
}

#endif

}  // namespace quantkernels::gpu::inline arch
