// Adjacent lanes hold one head's row, eight columns each, in fp32.
#pragma once

#include <algorithm>
#include <bit>

#include "formats/scales.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/portable/row_vector.hpp"
#include "numerics/hadamard.hpp"

namespace quantkernels::gpu::portable::heads {

/// How a block's threads share rows.
struct RowLanes {
  RowLanes() = default;
  explicit RowLanes(int size)
      : shift(
            std::bit_width(static_cast<unsigned>(std::max(size - 1, vector_size)) / vector_size)) {}

  QK_HOST_DEVICE int lanes() const { return 1 << shift; }
  QK_DEVICE int row() const { return thread_index() >> shift; }
  QK_DEVICE int column() const { return (thread_index() & (lanes() - 1)) * vector_size; }

  int shift;  ///< At least 1, so that a block of rows fills a wave.
};

QK_DEVICE void add(RowVector<>& vector, const RowVector<>& other) {
  QK_UNROLL for (int at = 0; at < vector_size; ++at) vector.at[at] += other.at[at];
}

QK_DEVICE void multiply(RowVector<>& vector, const RowVector<>& other) {
  QK_UNROLL for (int at = 0; at < vector_size; ++at) vector.at[at] *= other.at[at];
}

QK_DEVICE void subtract(RowVector<>& vector, const RowVector<>& other) {
  QK_UNROLL for (int at = 0; at < vector_size; ++at) vector.at[at] -= other.at[at];
}

QK_DEVICE MagnitudeBits amax_of(const RowVector<>& vector) {
  MagnitudeBits amax = 0;
  QK_UNROLL for (const float value : vector.at) amax = larger(amax, magnitude_of(value));
  return amax;
}

template <int distance>
QK_DEVICE void add_and_subtract(RowVector<>& vector) {
  QK_UNROLL for (int pair = 0; pair < vector_size / 2; ++pair) {
    const int low = pair / distance * 2 * distance + pair % distance;
    const float high = vector.at[low + distance];
    vector.at[low + distance] = vector.at[low] - high;
    vector.at[low] += high;
  }
}

/// The vectors have the same columns of different rows. The whole wave calls it.
template <int count>
QK_DEVICE void rotate(RowVector<>* vectors, const Hadamard& hadamard, int column) {
  if (!hadamard.rotates()) return;
  const auto each = [&](const auto& step) {
    QK_UNROLL for (int index = 0; index < count; ++index) step(vectors[index]);
  };
  QK_UNROLL for (int at = 0; at < vector_size; ++at) {
    const float factor = hadamard.factor(column + at);
    each([&](RowVector<>& vector) { vector.at[at] *= factor; });
  }
  each([](RowVector<>& vector) { add_and_subtract<1>(vector); });
  if (hadamard.order > 2) each([](RowVector<>& vector) { add_and_subtract<2>(vector); });
  if (hadamard.order > 4) each([](RowVector<>& vector) { add_and_subtract<4>(vector); });
#pragma unroll 1
  for (int distance = vector_size; distance < hadamard.order; distance *= 2) {
    const float sign = (column & distance) != 0 ? -1.0F : 1.0F;
    each([&](RowVector<>& vector) {
      QK_UNROLL for (float& value : vector.at) {
        value = __builtin_fmaf(value, sign, shuffle_xor(value, distance / vector_size));
      }
    });
  }
}

}  // namespace quantkernels::gpu::portable::heads
