// The rotation that spreads a row's outliers over its columns: fixed signs, then the normalised
// Walsh-Hadamard transform of each `order` adjacent columns.
//
// quantize and the norms fix its fp32 steps, so that every back end rounds alike. With f the
// factors, columns a and b that are 1 apart become fma(a, fa, b × fb) and fma(a, fa, −b × fb). Then
// those that are 2, 4, … apart become a + b and a − b.
#pragma once

#include <algorithm>
#include <cmath>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline numerics {

struct Hadamard {
  static constexpr int largest_order = 256;
  /// The orders of quantize and the norms.
  static constexpr int smallest_cast_order = 32;
  static constexpr int largest_cast_order = 128;

  /// Of the largest power of two that divides the size.
  static Hadamard for_size(int size) {
    const int order = std::min(size & -size, largest_order);
    return {order, static_cast<float>(1 / std::sqrt(order))};
  }

  QK_HOST_DEVICE bool rotates() const { return order > 1; }

  /// For a column below the order. The signs are Rudin and Shapiro's, whose flat spectrum keeps an
  /// offset that all columns share from gathering in one.
  QK_HOST_DEVICE static constexpr bool negates(unsigned column) {
    unsigned pairs = column & column >> 1U;
    pairs ^= pairs >> 4U;
    return (0x6996U >> (pairs & 0xFU) & 1U) != 0;
  }

  /// What a column is multiplied by first.
  QK_HOST_DEVICE float factor(int column) const {
    return negates(column & (order - 1)) ? -gain : gain;
  }

  int order = 1;
  float gain = 1;
};

}  // namespace quantkernels::inline numerics
