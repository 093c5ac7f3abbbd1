// Small integer helpers for host and device code.
#pragma once

#include <cstdint>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline base {

/// For a non-negative count. Does not overflow.
template <class T, class U>
QK_HOST_DEVICE constexpr auto ceil_div(T count, U step) {
  return count / step + (count % step != 0 ? 1 : 0);
}

template <class T, class U>
QK_HOST_DEVICE constexpr auto round_up(T count, U step) {
  return ceil_div(count, step) * step;
}

QK_HOST_DEVICE inline bool is_aligned(const void* pointer, std::uintptr_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

/// For raw storage, which has no format to ask.
template <class T>
inline constexpr int storage_bits = 8 * sizeof(T);

}  // namespace quantkernels::inline base
