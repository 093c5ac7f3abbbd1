// A 16-byte store that stays one instruction.
#pragma once

#include "gpu/arch/memory.hpp"

namespace quantkernels::gpu::inline arch {

/// nvcc sometimes splits `store_words` into four stores, each of which fills a quarter of its
/// sectors.
QK_DEVICE void store_vector(void* to, const Words<4>& words) {
#if defined(QK_HIP)
  store_words(to, words);
#else
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]));
#endif
}

}  // namespace quantkernels::gpu::inline arch
