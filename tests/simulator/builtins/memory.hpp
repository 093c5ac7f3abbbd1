// The builtins that touch memory. Clang's atomics and non-temporal accesses work on the host as is.
#pragma once

#include <cstdint>

#include "builtins/lanes.hpp"
#include "builtins/vectors.hpp"
#include "engine/kernel.hpp"

namespace simulator {

struct BufferResource {
  /// Null if out of range. Faults where the families, or their manuals, differ.
  char* locate(std::uint32_t offset, std::uint32_t scalar_offset, std::uint32_t size) const {
    if (offset >= bytes) return nullptr;
    if (std::uint64_t{offset} + scalar_offset + size > bytes) {
      fault("a buffer access leaves its range within a word, or only through its scalar offset");
    }
    return base + offset + scalar_offset;
  }

  /// Each word has its own range check.
  template <class T>
  T load(std::uint32_t offset, std::uint32_t scalar_offset) const {
    constexpr std::uint32_t step = sizeof(T) < 4 ? sizeof(T) : 4;
    T value{};
    for (std::uint32_t at = 0; at < sizeof(T); at += step) {
      if (const char* from = locate(offset + at, scalar_offset, step)) {
        __builtin_memcpy(reinterpret_cast<char*>(&value) + at, from, step);
      }
    }
    return value;
  }

  template <class T>
  void store(const T& value, std::uint32_t offset, std::uint32_t scalar_offset) const {
    constexpr std::uint32_t step = sizeof(T) < 4 ? sizeof(T) : 4;
    for (std::uint32_t at = 0; at < sizeof(T); at += step) {
      if (char* to = locate(offset + at, scalar_offset, step)) {
        __builtin_memcpy(to, reinterpret_cast<const char*>(&value) + at, step);
      }
    }
  }

  char* base;
  std::uint32_t bytes;
};

/// Each lane reads four elements, and 16 lanes hold a 4 × 16 tile. Each gets one of its columns.
template <class Elements>
Elements read_transposed(const void* from) {
  const Exchanged& wave = exchange(*static_cast<const std::uint64_t*>(from));
  const int lane = lane_id();
  I16x4 column;
  for (int row = 0; row < 4; ++row) {
    column[row] = held_by<I16x4>(wave, (lane & ~15) + 4 * row + lane % 16 / 4)[lane % 4];
  }
  return __builtin_bit_cast(Elements, column);
}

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
  if (stride != 0 || !is_raw)
    fault("these are not the stride and flags of this target's raw buffer");
  return {static_cast<char*>(base), static_cast<std::uint32_t>(bytes)};
}

#define QK_BUFFER_ACCESSES(suffix, T)                                                     \
  inline T __builtin_amdgcn_raw_buffer_load_##suffix(BufferResource buffer, int offset,   \
                                                     int scalar_offset, int /*policy*/) { \
    return buffer.load<T>(offset, scalar_offset);                                         \
  }                                                                                       \
  inline void __builtin_amdgcn_raw_buffer_store_##suffix(                                 \
      T value, BufferResource buffer, int offset, int scalar_offset, int /*policy*/) {    \
    buffer.store(value, offset, scalar_offset);                                           \
  }

QK_BUFFER_ACCESSES(b8, std::uint8_t)
QK_BUFFER_ACCESSES(b16, std::uint16_t)
QK_BUFFER_ACCESSES(b32, std::uint32_t)
QK_BUFFER_ACCESSES(b64, U32x2)
QK_BUFFER_ACCESSES(b128, U32x4)
#undef QK_BUFFER_ACCESSES

template <class Pointer>
I16x4 __builtin_amdgcn_ds_read_tr16_b64_v4i16(Pointer from) {
  return read_transposed<I16x4>((const void*)from);  // Only this cast drops an address space.
}

}  // namespace builtins
}  // namespace simulator
