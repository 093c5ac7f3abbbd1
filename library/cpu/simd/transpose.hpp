// Moves fp32 numbers across lanes. Shuffles are cheapest within a quad, which is four lanes.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/simd/convert.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline simd {
inline namespace HWY_NAMESPACE {

using FourVectors = std::array<Floats, 4>;

#if QK_HAS_VECTORS

/// Transposes the 4 x 4 matrix that the vectors hold in each of their quads.
HWY_INLINE FourVectors transpose_quads(const FourVectors& rows) {
  const FloatTag tag;
  const Floats even_low = hn::InterleaveLower(tag, rows[0], rows[2]);
  const Floats even_high = hn::InterleaveUpper(tag, rows[0], rows[2]);
  const Floats odd_low = hn::InterleaveLower(tag, rows[1], rows[3]);
  const Floats odd_high = hn::InterleaveUpper(tag, rows[1], rows[3]);
  return {hn::InterleaveLower(tag, even_low, odd_low), hn::InterleaveUpper(tag, even_low, odd_low),
          hn::InterleaveLower(tag, even_high, odd_high),
          hn::InterleaveUpper(tag, even_high, odd_high)};
}

/// A vector whose quads lie `stride` apart in memory.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* from, std::int64_t stride) {
  constexpr int quads = hn::MaxLanes(Tag()) / 4;
  if constexpr (quads == 1) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, from + quads / 2 * stride, stride),
                       load_quads(half, from, stride));
  }
}

template <class Tag>
HWY_INLINE auto add_quads(Tag /*tag*/, hn::Vec<Tag> values) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return values;
  } else {
    const hn::Half<Tag> half;
    return add_quads(half, hn::Add(hn::LowerHalf(half, values), hn::UpperHalf(half, values)));
  }
}

/// The first four columns of a matrix that has `lanes` rows.
HWY_INLINE FourVectors load_columns(const float* from, std::int64_t stride) {
  FourVectors rows{};
  QK_UNROLL for (int row = 0; row < 4; ++row) {
    rows[row] = load_quads(FloatTag(), from + row * stride, 4 * stride);
  }
  return transpose_quads(rows);
}

/// Writes four numbers: the sum of each vector's lanes.
HWY_INLINE void store_lane_sums(const FourVectors& vectors, float* to) {
  const hn::Full128<float> quad;
  const FourVectors terms = transpose_quads(vectors);
  const Floats sums = hn::Add(hn::Add(terms[0], terms[1]), hn::Add(terms[2], terms[3]));
  hn::StoreU(add_quads(FloatTag(), sums), quad, to);
}

#else

HWY_INLINE FourVectors load_columns(const float* from, std::int64_t stride) {
  FourVectors columns{};
  for (int column = 0; column < 4; ++column) {
    std::array<float, lanes> values{};
    for (int row = 0; row < lanes; ++row) values[row] = from[row * stride + column];
    columns[column] = load(values.data());
  }
  return columns;
}

HWY_INLINE void store_lane_sums(const FourVectors& vectors, float* to) {
  for (const Floats sum : vectors) *to++ = hn::GetLane(hn::SumOfLanes(FloatTag(), sum));
}

#endif

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline simd
HWY_AFTER_NAMESPACE();
