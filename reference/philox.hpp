// The seeded dropout mask from its description in docs/norm.md, sharing no code with the library.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

namespace quantkernels::reference {

using Words = std::array<std::uint32_t, 4>;

/// Philox4x32-10
inline Words philox(Words counter, std::array<std::uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t even = 0xD2511F53ULL * counter[0];
    const std::uint64_t odd = 0xCD9E8D57ULL * counter[2];
    counter[0] = counter[1] ^ key[0] ^ static_cast<std::uint32_t>(odd >> 32U);
    counter[1] = static_cast<std::uint32_t>(odd);
    counter[2] = counter[3] ^ key[1] ^ static_cast<std::uint32_t>(even >> 32U);
    counter[3] = static_cast<std::uint32_t>(even);
    key[0] += 0x9E3779B9U;
    key[1] += 0xBB67AE85U;
  }
  return counter;
}

inline std::uint32_t half(std::uint64_t bits, unsigned which) {
  return static_cast<std::uint32_t>(bits >> 32 * which);
}

/// The 16 bits that decide one of attention's probabilities.
inline std::uint32_t attention_dropout_bits(std::uint64_t seed, std::uint64_t offset,
                                            std::uint64_t batch, std::uint64_t head,
                                            std::uint64_t query, std::uint64_t key) {
  const std::uint64_t stream = seed + 0x9E3779B97F4A7C15U * ((batch << 32U) + head);
  const Words draw = philox(
      {half(key / 32 * 4 + key % 8 / 2, 0), half(query, 0), half(offset, 0), half(offset, 1)},
      {half(stream, 0), half(stream, 1)});
  const std::uint32_t word = draw[key % 32 / 8];
  return key % 2 == 0 ? word % 65536 : word / 65536;
}

/// 1 for each column of the row that is kept, and 0 for the others.
inline std::vector<double> seeded_mask(std::uint64_t seed, std::uint64_t offset, double probability,
                                       std::int64_t row, std::int64_t width) {
  const double threshold = std::round(probability * 65536);
  std::vector<double> mask(width);
  Words draw{};
  for (std::int64_t column = 0; column < width; ++column) {
    if (column % 8 == 0) {
      const std::uint64_t group = row * ((width + 7) / 8) + column / 8;
      draw = philox({half(group, 0), half(group, 1), half(offset, 0), half(offset, 1)},
                    {half(seed, 0), half(seed, 1)});
    }
    const std::uint32_t word = draw[column % 8 / 2];
    mask[column] = (column % 2 == 0 ? word % 65536 : word / 65536) >= threshold ? 1 : 0;
  }
  return mask;
}

}  // namespace quantkernels::reference
