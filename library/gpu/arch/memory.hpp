// Whole-word loads and stores for data that is touched once, and atomics.
#pragma once

#include <cstdint>

#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::inline arch {

template <int count>
struct alignas(4 * count) Words {
  std::uint32_t at[count];
};

/// A pointer that has been through LDS would be read with flat loads, which LDS's waits count too.
template <class T>
QK_DEVICE auto* as_global(const T* pointer) {
#if defined(__AMDGCN__)
  return (const __attribute__((address_space(1))) T*)pointer;
#else
  return pointer;
#endif
}

/// Reads 16 aligned bytes past L1, which then keeps what is reused.
QK_DEVICE Words<4> load_once(const void* from) {
#if defined(QK_HIP)
  using Vector = std::uint32_t __attribute__((ext_vector_type(4)));
  return detail::bit_cast<Words<4>>(
      __builtin_nontemporal_load(as_global(static_cast<const Vector*>(from))));
#else
  Words<4> words;
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "l"(from));
  return words;
#endif
}

/// Gives zeros unless `is_present`. Without a branch, several loads share one address register.
/// Data that `is_reused` goes through L1, and must not change during the kernel.
template <bool is_reused>
QK_DEVICE Words<4> load_if(bool is_present, const void* from) {
  Words<4> words{};
#if defined(QK_HIP)
  if (is_present) words = is_reused ? *static_cast<const Words<4>*>(from) : load_once(from);
#else
#define QK_LOAD_IF(cache)                                                                   \
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global." cache                   \
               ".v4.u32 {%0, %1, %2, %3}, [%4];}"                                           \
               : "+r"(words.at[0]), "+r"(words.at[1]), "+r"(words.at[2]), "+r"(words.at[3]) \
               : "l"(from), "r"(static_cast<std::uint32_t>(is_present)))
  if constexpr (is_reused) {
    QK_LOAD_IF("ca");
  } else {
    QK_LOAD_IF("cg");
  }
#undef QK_LOAD_IF
#endif
  return words;
}

/// Starts to bring a line into L2, where the target can.
QK_DEVICE void prefetch_to_l2([[maybe_unused]] const void* place) {
#if !defined(QK_HIP)
  asm volatile("prefetch.global.L2 [%0];" : : "l"(place));
#endif
}

template <int count>
QK_DEVICE void store_words(void* to, const Words<count>& words) {
  *static_cast<Words<count>*>(to) = words;
}

/// Relaxed atomics on global memory, among all of a device's threads.
struct GlobalAtomics {
#if defined(QK_HIP)
  QK_DEVICE static float load(const float* place) {
    return __hip_atomic_load(place, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  QK_DEVICE static void store(float* place, float value) {
    __hip_atomic_store(place, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  /// Keeps the larger, comparing bits as signed integers.
  QK_DEVICE static void raise(float* place, float value) {
    __hip_atomic_fetch_max(reinterpret_cast<int*>(place), detail::bit_cast<int>(value),
                           __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
#else
  /// May come from L1: every thread of a launch may want the same word.
  QK_DEVICE static float load(const float* place) { return __ldca(place); }
  QK_DEVICE static void store(float* place, float value) { __stcg(place, value); }
  /// Keeps the larger, comparing bits as signed integers.
  QK_DEVICE static void raise(float* place, float value) {
    atomicMax(reinterpret_cast<int*>(place), detail::bit_cast<int>(value));
  }
#endif
};

/// An atomic maximum in shared memory.
QK_DEVICE void raise_shared(std::uint32_t& place, std::uint32_t value) {
#if defined(QK_HIP)
  __hip_atomic_fetch_max(&place, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
#else
  atomicMax(&place, value);
#endif
}

/// An atomic count in shared memory.
QK_DEVICE void increment_shared(int& count) {
#if defined(QK_HIP)
  __hip_atomic_fetch_add(&count, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
#else
  atomicAdd(&count, 1);
#endif
}

}  // namespace quantkernels::gpu::inline arch
