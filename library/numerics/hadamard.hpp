// The rotation that spreads a head's outliers over its columns: fixed signs, then the normalised
// Walsh-Hadamard transform of each `order` adjacent columns.
#pragma once

#include <algorithm>
#include <cmath>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline numerics {

struct Hadamard {
  static constexpr int largest_order = 256;

  /// Of the largest power of two that divides the size.
  static Hadamard for_size(int size) {
    const int order = std::min(size & -size, largest_order);
    return {order, static_cast<float>(1 / std::sqrt(order))};
  }

  QK_HOST_DEVICE bool rotates() const { return order > 1; }

  /// What a column is multiplied by first. The signs are Rudin and Shapiro's, whose flat spectrum
  /// keeps an offset that all columns share from gathering in one.
  QK_HOST_DEVICE float factor(int column) const {
    unsigned pairs = column & (order - 1);
    pairs &= pairs >> 1U;
    pairs ^= pairs >> 4U;
    return (0x6996U >> (pairs & 0xFU) & 1U) != 0 ? -gain : gain;
  }

  int order = 1;
  float gain = 1;
};

}  // namespace quantkernels::inline numerics
