// The Hadamard rotation of quantize and the norms, on a row of fp32 values.
#pragma once

#include <array>

#include "cpu/quantize/rows.hpp"
#include "numerics/hadamard.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::quantize {
inline namespace HWY_NAMESPACE {

/// The columns whose stages run in registers.
inline constexpr int held_columns = Hadamard::smallest_cast_order;
static_assert(held_columns % lanes == 0);

/// The sign with which each column of the first stage takes the low or the high one of its pair.
constexpr auto first_stage_signs(bool of_high) {
  std::array<float, Hadamard::largest_cast_order> signs{};
  for (int column = 0; column < Hadamard::largest_cast_order; ++column) {
    const bool is_negative = of_high ? Hadamard::negates(column | 1) != (column % 2 == 1)
                                     : Hadamard::negates(column & ~1);
    signs[column] = is_negative ? -1.0F : 1.0F;
  }
  return signs;
}

template <int distance>
HWY_INLINE void add_and_subtract(Floats (&held)[held_columns / lanes]) {
  if constexpr (distance < lanes) {
    const Ints columns = hn::Iota(IntTag(), 0);
    const auto partners = hn::IndicesFromVec(FloatTag(), hn::Xor(columns, ints(distance)));
    const Floats signs = as_floats(
        hn::IfThenElseZero(hn::TestBit(columns, ints(distance)), ints(detail::fp32_sign)));
    for (Floats& vector : held) {
      vector = hn::Add(hn::TableLookupLanes(vector, partners), hn::Xor(vector, signs));
    }
  } else {
    constexpr int apart = distance / lanes;
    for (int pair = 0; pair < held_columns / lanes / 2; ++pair) {
      const int low = pair / apart * 2 * apart + pair % apart;
      const Floats high = held[low + apart];
      held[low + apart] = hn::Sub(held[low], high);
      held[low] = hn::Add(held[low], high);
    }
  }
  if constexpr (2 * distance < held_columns) add_and_subtract<2 * distance>(held);
}

/// The low or the high one of the pair, for each of the columns from `first`.
template <bool of_high>
HWY_INLINE Floats of_pairs(const float* values, int first) {
#if HWY_TARGET == HWY_SCALAR
  return floats(values[of_high ? first | 1 : first & ~1]);
#else
  return of_high ? hn::DupOdd(load(values + first)) : hn::DupEven(load(values + first));
#endif
}

/// `count` is a multiple of the order.
inline void rotate_row(Hadamard hadamard, float* values, int count) {
  static constexpr auto low_signs = first_stage_signs(false);
  static constexpr auto high_signs = first_stage_signs(true);
  const Floats gain = floats(hadamard.gain);
  for (int first = 0; first < count; first += held_columns) {
    Floats held[held_columns / lanes];
    for (int index = 0; index < held_columns / lanes; ++index) {
      const int at = first + index * lanes;
      const int column = at & (hadamard.order - 1);
      held[index] = VectorMath::fma(
          of_pairs<false>(values, at), hn::Mul(load(&low_signs[column]), gain),
          hn::Mul(of_pairs<true>(values, at), hn::Mul(load(&high_signs[column]), gain)));
    }
    add_and_subtract<2>(held);
    for (int index = 0; index < held_columns / lanes; ++index) {
      store(held[index], values + first + index * lanes);
    }
  }
  for (int distance = held_columns; distance < hadamard.order; distance *= 2) {
    for (int first = 0; first < count; first += 2 * distance) {
      for (float* at = values + first; at < values + first + distance; at += lanes) {
        const Floats low = load(at);
        const Floats high = load(at + distance);
        store(hn::Add(low, high), at);
        store(hn::Sub(low, high), at + distance);
      }
    }
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::quantize
HWY_AFTER_NAMESPACE();
