// HiFloat8's casts as a look-up by an fp32 number's sign, exponent and first four mantissa bits.
// A signalling NaN may look like infinity there, so the number must come from arithmetic.
#pragma once

#include <cstdint>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline formats::hif8 {

inline constexpr int index_shift = 19;
inline constexpr int entries = 1 << (32 - index_shift);

// An entry's bytes, lowest first, are `shift`, the code below, the code above and the nearest code.
// Hybrid rounding takes the code above when the fraction between the two reaches the threshold:
//
//   (bits ^ hidden_bit) << shift >= bits << threshold_shift
//
// In the binade under the smallest value that fraction begins with the hidden 1, and the exponent,
// which is even there, makes room for it.
inline constexpr std::uint32_t hidden_bit = 1U << 23U;
inline constexpr int threshold_shift = 32 - 14;

/// A template, so that only code that uses the table spends time building it.
template <class Format>
struct Table {
  std::uint32_t words[entries]{};

  static constexpr Table build() {
    constexpr std::uint32_t per_binade = 1U << (23 - index_shift);
    Table table;
    for (std::uint32_t index = 0; index < entries; ++index) {
      const int exponent = static_cast<int>(index / per_binade % 256) - 127;
      const bool is_constant = (exponent < -23 || exponent > 14) && exponent != 128;
      table.words[index] = is_constant && index % per_binade != 0
                               ? table.words[index - 1]
                               : entry_for(index << index_shift, exponent);
    }
    return table;
  }

 private:
  static constexpr std::uint32_t nearest(std::uint32_t bits) {
    return Format::from_bits(bits, false).bits;
  }

  static constexpr std::uint32_t entry_for(std::uint32_t bits, int exponent) {
    const int kept = Format::mantissa_bits(exponent);
    if (exponent < -23 || exponent > 14 || kept == 3) return nearest(bits) * 0x01010100U;
    if (exponent == -23) return 8U | nearest(bits) * 0x01010000U;
    const std::uint32_t step = 1U << (23 - kept);
    const std::uint32_t below = bits & ~(step - 1);
    return (9U + kept) | nearest(below) << 8U | nearest(below + step) << 16U | nearest(bits) << 24U;
  }
};

}  // namespace quantkernels::inline formats::hif8
