// cp.async for data that is too large for L2.
#pragma once

#include <cstdint>

#include "gpu/arch/async_copy.hpp"

namespace quantkernels::gpu::inline arch {

/// Data that is read once is evicted first, so that L2 keeps everything else.
class StreamingCopy {
 public:
#if defined(QK_HIP)
  QK_DEVICE explicit StreamingCopy(bool /*is_read_once*/) {}

  // Declared so that a discarded `if constexpr` branch may name it.
  __device__ void start(void* shared, const void* global, bool exists) const;
#else
  QK_DEVICE explicit StreamingCopy(bool is_read_once) {
    std::uint64_t leaves_first = 0;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(leaves_first));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy_));
    if (is_read_once) policy_ = leaves_first;
  }

  /// As `copy_16_bytes_async`.
  QK_DEVICE void start(void* shared, const void* global, bool exists) const {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;"
                 :
                 : "r"(shared_address(shared)), "l"(global), "r"(exists ? 16 : 0), "l"(policy_)
                 : "memory");
  }

 private:
  std::uint64_t policy_ = 0;
#endif
};

}  // namespace quantkernels::gpu::inline arch
