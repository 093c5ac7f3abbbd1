// Loads of 16 bytes that check their own bounds, and the barrier that leaves them in flight.
#pragma once

#include <cstdint>

#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/matrix_fragment.hpp"
#include "gpu/arch/memory.hpp"

// The builtins for buffers and for fences on LDS alone came with LLVM 19, which ROCm 6.4 has.
#if defined(QK_HIP) && !(defined(__clang__) && __clang_major__ < 19)
#define QK_HAS_BUFFER_BUILTINS
#endif

namespace quantkernels::gpu::inline arch {

/// Past the end of every window, even with an offset inside one added.
inline constexpr std::uint32_t outside_window = 1U << 31U;

// A GlobalWindow is a range of global memory, of less than 2 GiB and the same for the whole wave.
// Loads past its end touch nothing and give zeros. Its start, its size and the offsets are
// multiples of 16 bytes.
#if defined(QK_HAS_BUFFER_BUILTINS)

class GlobalWindow {
 public:
  QK_DEVICE GlobalWindow(const void* start, std::uint32_t bytes)
      : buffer_(__builtin_amdgcn_make_buffer_rsrc(scalar(start), 0, scalar(bytes), raw_words)) {}

  QK_DEVICE WholeChunk load(std::uint32_t offset) const {
    return __builtin_amdgcn_raw_buffer_load_b128(buffer_, offset, 0, 0);
  }

  /// Declared so that a discarded `if constexpr` branch may name it.
  __device__ void copy_async(WholeChunk& shared, std::uint32_t offset) const;

 private:
  /// The buffer descriptor's last word: 32-bit data, with offsets checked against a size in bytes.
#if defined(__GFX11__) || defined(__GFX12__)
  static constexpr int raw_words = 0x31004000;
#elif defined(__GFX10__)
  static constexpr int raw_words = 0x31014000;
#else
  static constexpr int raw_words = 0x00020000;
#endif

  /// A descriptor outside the SGPRs costs a loop for each load. clang drops a readfirstlane of any
  /// value that it knows is uniform, even one in a VGPR, so the lanes are made to differ.
  QK_DEVICE static std::uint32_t scalar(std::uint32_t value) {
    const std::uint32_t thread = thread_index();
    return __builtin_amdgcn_readfirstlane(value ^ thread) ^ __builtin_amdgcn_readfirstlane(thread);
  }

  QK_DEVICE static void* scalar(const void* pointer) {
    const auto address = detail::bit_cast<std::uint64_t>(pointer);
    return detail::bit_cast<void*>(std::uint64_t{scalar(address >> 32U)} << 32U | scalar(address));
  }

  __amdgpu_buffer_rsrc_t buffer_;
};

#else

class GlobalWindow {
 public:
  QK_DEVICE GlobalWindow(const void* start, std::uint32_t bytes)
      : start_(static_cast<const char*>(start)), bytes_(bytes) {}

  QK_DEVICE WholeChunk load(std::uint32_t offset) const {
    WholeChunk chunk{};
    if (offset < bytes_) chunk = *reinterpret_cast<const WholeChunk*>(start_ + offset);
    return chunk;
  }

  /// Where `has_async_copy`.
  template <class Chunk>
  QK_DEVICE void copy_async(Chunk& shared, std::uint32_t offset) const {
    copy_16_bytes_async(&shared, start_ + offset, offset < bytes_);
  }

 private:
  const char* start_;
  std::uint32_t bytes_;
};

#endif

/// Orders shared memory alone. On RDNA, `block_barrier` also waits for loads from global memory.
QK_DEVICE void shared_memory_barrier() {
#if defined(QK_HAS_BUFFER_BUILTINS)
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  wait_for_lds();
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
  block_barrier();
#endif
}

/// Stops AMD's compiler from moving instructions across this point. Left alone, it saves registers
/// by moving each load down to its use.
QK_DEVICE void keep_instruction_order() {
#if defined(QK_HIP)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

}  // namespace quantkernels::gpu::inline arch
