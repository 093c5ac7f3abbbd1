// Which elements a seeded dropout keeps, on every back end and whatever the tiling.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::inline numerics {

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits from a counter and a key.
struct Philox {
  static constexpr int rounds = 10;
  static constexpr std::uint32_t first_multiplier = 0xD2511F53U;
  static constexpr std::uint32_t second_multiplier = 0xCD9E8D57U;
  static constexpr std::uint32_t first_key_step = 0x9E3779B9U;
  static constexpr std::uint32_t second_key_step = 0xBB67AE85U;

  std::uint32_t x, y, z, w;

  QK_HOST_DEVICE static constexpr std::uint32_t low(std::uint64_t bits) {
    return static_cast<std::uint32_t>(bits);
  }
  QK_HOST_DEVICE static constexpr std::uint32_t high(std::uint64_t bits) {
    return low(bits >> 32U);
  }

  QK_HOST_DEVICE static constexpr Philox draw(std::uint64_t counter_low, std::uint64_t counter_high,
                                              std::uint64_t key) {
    Philox state{low(counter_low), high(counter_low), low(counter_high), high(counter_high)};
    for (std::uint32_t round = 0; round < rounds; ++round) {
      const std::uint64_t first = std::uint64_t{first_multiplier} * state.x;
      const std::uint64_t second = std::uint64_t{second_multiplier} * state.z;
      state = {high(second) ^ state.y ^ (low(key) + round * first_key_step), low(second),
               high(first) ^ state.w ^ (high(key) + round * second_key_step), low(first)};
    }
    return state;
  }
};

/// Each row is cut into groups of 8 columns, the last perhaps short, and the groups are numbered
/// through all the rows. One draw, at the counter (group, offset), gives a group 16 bits a column.
struct DropoutStream {
  static constexpr int group_size = 8;

  std::uint64_t seed;
  std::uint64_t offset;
  std::uint32_t threshold;  ///< A column is kept if its 16 bits reach this: 0 to 65,536.

  QK_HOST_DEVICE static constexpr std::uint64_t group_of(std::int64_t row, int column, int width) {
    return static_cast<std::uint64_t>(row * ceil_div(width, group_size) + column / group_size);
  }

  /// Bit i says whether the group's column i is kept.
  QK_HOST_DEVICE constexpr std::uint32_t kept(std::uint64_t group) const {
    const Philox bits = Philox::draw(group, offset, seed);
    return kept_pair(bits.x) | kept_pair(bits.y) << 2U | kept_pair(bits.z) << 4U |
           kept_pair(bits.w) << 6U;
  }

  static constexpr int word_keys = 32;

  /// Attention's mask. Bit i says whether a query keeps key 32 × word + i. Each head of each
  /// sequence has a Philox key of its own. One draw covers two adjacent keys of every eight, which
  /// are those that a lane holds of an MMA's row.
  QK_HOST_DEVICE constexpr std::uint32_t kept_keys(int batch, int head, int query, int word) const {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15U;
    const std::uint64_t key = seed + golden_ratio * joined(batch, head);
    std::uint32_t kept = 0;
    for (int pair = 0; pair < 4; ++pair) {
      const Philox bits = Philox::draw(joined(query, 4 * word + pair), offset, key);
      kept |= (kept_pair(bits.x) | kept_pair(bits.y) << 8U | kept_pair(bits.z) << 16U |
               kept_pair(bits.w) << 24U)
              << 2 * pair;
    }
    return kept;
  }

 private:
  QK_HOST_DEVICE static constexpr std::uint64_t joined(std::uint32_t high, std::uint32_t low) {
    return std::uint64_t{high} << 32U | low;
  }

  QK_HOST_DEVICE constexpr std::uint32_t kept_pair(std::uint32_t word) const {
    return ((word & 0xFFFFU) >= threshold ? 1U : 0U) | (word >> 16U >= threshold ? 2U : 0U);
  }
};

}  // namespace quantkernels::inline numerics
