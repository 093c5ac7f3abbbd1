// The builtins that touch memory. Clang's atomics and non-temporal accesses work on the host as is.
#pragma once

#include <cstdint>

#include "builtins/vectors.hpp"
#include "engine/kernel.hpp"

namespace simulator {

struct BufferResource {
  /// Each word has its own range check, and is 0 if it fails. Faults where the families, or their
  /// manuals, differ.
  U32x4 load(std::uint32_t offset, std::uint32_t scalar_offset) const {
    U32x4 words{};
    for (int index = 0; index < 4; ++index, offset += 4) {
      if (offset >= bytes) continue;
      if (std::uint64_t{offset} + scalar_offset + 4 > bytes) {
        fault("a buffer access leaves its range within a word, or only through its scalar offset");
      }
      unsigned word = 0;
      __builtin_memcpy(&word, base + offset + scalar_offset, sizeof(word));
      words[index] = word;
    }
    return words;
  }

  char* base;
  std::uint32_t bytes;
};

inline namespace builtins {

using __amdgpu_buffer_rsrc_t = BufferResource;

/// A block's threads share one of the host's, so only wider scopes need the host's fence.
template <class... AddressSpaces>
void __builtin_amdgcn_fence(int /*order*/, const char* scope, AddressSpaces... /*spaces*/) {
  if (scope[0] != 'w') __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

inline void __builtin_amdgcn_s_waitcnt(int /*counters*/) {}

inline BufferResource __builtin_amdgcn_make_buffer_rsrc(void* base, short stride,
                                                        std::int64_t bytes, int flags) {
#if defined(__GFX9__)
  const bool is_raw = (flags >> 15 & 0xF) != 0 && flags >> 19 == 0;  // It has a data format.
#else
  const bool is_raw = (flags >> 12 & 0x3F) != 0 && (flags >> 28 & 3) == 3;  // And checks bytes.
#endif
  if (stride != 0 || !is_raw) {
    fault("these are not the stride and flags of this target's raw buffer");
  }
  return {static_cast<char*>(base), static_cast<std::uint32_t>(bytes)};
}

inline U32x4 __builtin_amdgcn_raw_buffer_load_b128(BufferResource buffer, int offset,
                                                   int scalar_offset, int /*policy*/) {
  return buffer.load(offset, scalar_offset);
}

}  // namespace builtins
}  // namespace simulator
