// Accesses that tell NVIDIA's caches what comes next. On AMD they are plain ones, or nothing.
#pragma once

#include <cstdint>

#include "gpu/arch/memory.hpp"

namespace quantkernels::gpu::inline arch {

/// Reads 16 aligned bytes of a line whose other bytes are read next, and then no more.
QK_DEVICE Words<4> load_briefly_cached(const void* from) {
#if defined(QK_HIP)
  return *static_cast<const Words<4>*>(from);
#else
  Words<4> words;
  asm volatile("ld.global.L1::evict_first.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "l"(from));
  return words;
#endif
}

/// How many multiprocessors can start a launch before the previous one ends.
QK_DEVICE int early_multiprocessors() {
  int count = 0;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%nsmid;" : "=r"(count));
#endif
  return count;
}

/// For words whose neighbours other blocks write later. L2 keeps their line longer, and so writes
/// it back less often.
struct ScatteredAtomics : GlobalAtomics {
#if !defined(QK_HIP)
  QK_DEVICE static void store(float* place, float value) {
    std::uint64_t policy = 0;
    asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
    asm volatile("st.global.L2::cache_hint.f32 [%0], %1, %2;" ::"l"(place), "f"(value),
                 "l"(policy));
  }
#endif
};

}  // namespace quantkernels::gpu::inline arch
