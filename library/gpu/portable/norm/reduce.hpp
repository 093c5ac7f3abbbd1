// Sums and maxima over the threads that share a row, in a fixed order.
#pragma once

#include <bit>
#include <cstdint>

#include "gpu/arch/maximum.hpp"
#include "gpu/portable/norm/fragment.hpp"

namespace quantkernels::gpu::portable::norm {

/// Over each aligned group of `lanes`, a power of two up to 32. The whole wave calls it.
template <class T, class Combine>
QK_DEVICE T reduce_in_lanes(T value, int lanes, const Combine& combine) {
  QK_UNROLL
  for (int mask = 1; mask < sub_group_lanes; mask *= 2) {
    if (mask >= lanes) continue;
    auto words = detail::bit_cast<Registers<std::uint32_t, sizeof(T) / 4>>(value);
    QK_UNROLL
    for (std::uint32_t& word : words.at) word = shuffle_xor(word, mask);
    value = combine(value, detail::bit_cast<T>(words));
  }
  return value;
}

QK_DEVICE MagnitudeBits largest_in_sub_group(MagnitudeBits value, int lanes) {
  return reduce_in_lanes(value, lanes, [](auto a, auto b) { return larger(a, b); });
}

/// The whole block makes each call, and all of a row's threads get the same bits. A call has one
/// barrier, so successive calls with the same type must alternate `phase` between 0 and 1.
template <class Tile>
class RowReducer {
 public:
  QK_DEVICE RowReducer(const RowLayout& layout, const ThreadCoord<Tile>& coord)
      : layout_(layout), coord_(coord) {}

  template <class T>
  QK_DEVICE T sum(T value, int phase) const {
    return reduce(value, phase, [](T a, T b) { return a + b; });
  }

  QK_DEVICE MagnitudeBits largest(MagnitudeBits value) const {
    return reduce(value, 0, [](auto a, auto b) { return larger(a, b); });
  }

 private:
  template <class T, class Combine>
  QK_DEVICE T reduce(T value, int phase, const Combine& combine) const {
    value = reduce_in_lanes(value, coord_.lanes, combine);
    if (Tile::max_sub_groups == 1 || layout_.sub_groups == 1) return value;

    __shared__ T partials[2][Tile::max_threads / sub_group_lanes];
    if (thread_index() % sub_group_lanes == 0)
      partials[phase][thread_index() / sub_group_lanes] = value;
    block_barrier();
    constexpr int lanes = std::bit_ceil(unsigned{Tile::max_sub_groups});
    const int other = thread_index() % lanes;
    const int at = thread_index() / sub_group_lanes - coord_.rank / sub_group_lanes + other;
    const bool exists = other < layout_.sub_groups && at * sub_group_lanes < layout_.threads;
    return reduce_in_lanes(exists ? partials[phase][at] : T{}, lanes, combine);
  }

  const RowLayout& layout_;
  const ThreadCoord<Tile>& coord_;
};

}  // namespace quantkernels::gpu::portable::norm
