// A thread's place in its launch, and the ways that threads exchange values.
// AMD code uses clang's builtins alone, so that it needs no device library.
#pragma once

#if defined(QK_HIP)
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#endif

#include "quantkernels/formats.hpp"

#define QK_DEVICE __device__ __forceinline__
/// Follows the parameters of a large lambda that must not become a call.
#define QK_INLINED __attribute__((always_inline))
/// Comes before a loop that indexes registers, which only constants can do.
#define QK_UNROLL _Pragma("unroll")

namespace quantkernels::gpu::inline arch {

#if defined(QK_HIP)

QK_DEVICE int thread_index() { return static_cast<int>(__builtin_amdgcn_workitem_id_x()); }
QK_DEVICE int block_index() { return static_cast<int>(__builtin_amdgcn_workgroup_id_x()); }

/// Clang 22 drops a fence's own wait at the top of some loops, but keeps an explicit one.
QK_DEVICE void wait_for_lds() {
#if defined(__GFX12__) && defined(__AMDGCN__)
  asm volatile("s_wait_dscnt 0" ::: "memory");  // It has no builtin.
#elif defined(__GFX11__)
  __builtin_amdgcn_s_waitcnt(0xFC07);  // lgkmcnt(0)
#else
  __builtin_amdgcn_s_waitcnt(0xC07F);  // lgkmcnt(0)
#endif
}

/// Waits for the block's threads, and makes their writes to shared memory visible.
QK_DEVICE void block_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  wait_for_lds();
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/// The value that lane `this lane ^ mask` holds. The whole wave calls it.
template <class T>
QK_DEVICE T shuffle_xor(T value, int mask) {
  // The instruction ignores the index's bits above the wave size.
  const int address = (thread_index() ^ mask) * 4;
  return detail::bit_cast<T>(__builtin_amdgcn_ds_bpermute(address, detail::bit_cast<int>(value)));
}

template <class T>
QK_DEVICE T shuffle_from(T value, int lane) {
  return detail::bit_cast<T>(__builtin_amdgcn_ds_bpermute(lane * 4, detail::bit_cast<int>(value)));
}

/// The compiler does not move an annotation, nor what follows from it, out of a loop.
QK_DEVICE int unhoisted_thread_index() {
  const int index = __builtin_annotation(thread_index(), "unhoisted");
  __builtin_assume(index >= 0);
  return index;
}

QK_DEVICE void wait_for_previous_kernel() {}
QK_DEVICE void let_next_kernel_start() {}

#else

QK_DEVICE int thread_index() {
  const int index = static_cast<int>(threadIdx.x);
  __builtin_assume(index >= 0);  // Makes division a shift.
  return index;
}

QK_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }

/// Waits for the block's threads, and makes their writes to shared memory visible.
QK_DEVICE void block_barrier() { __syncthreads(); }

/// The value that lane `this lane ^ mask` holds. The whole wave calls it.
template <class T>
QK_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(0xFFFFFFFFU, value, mask);
}

template <class T>
QK_DEVICE T shuffle_from(T value, int lane) {
  return __shfl_sync(0xFFFFFFFFU, value, lane);
}

/// What follows from this index is computed where it is used, and not kept in registers across a
/// loop that has none to spare.
QK_DEVICE int unhoisted_thread_index() {
  int index = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0);
  return index;
}

/// A kernel launched with `uses_pdl` calls this before it touches global memory.
QK_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets a following `uses_pdl` kernel set itself up while this one runs.
QK_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#endif

/// The block's dynamic shared memory (LDS).
template <class T>
QK_DEVICE T& shared_memory() {
  extern __shared__ __attribute__((aligned(1024))) unsigned char dynamic_shared[];
  return *reinterpret_cast<T*>(dynamic_shared);
}

}  // namespace quantkernels::gpu::inline arch
