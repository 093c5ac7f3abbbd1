// A thread's adjacent real values, which stay packed until they are used.
#pragma once

#include <cstdint>

#include "formats/group_scales.hpp"
#include "gpu/arch/cache_hints.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/arch/maximum.hpp"

namespace quantkernels::gpu::portable::groupwise {

template <class T, int size>
class RealRun {
 public:
  /// Zeros unless `is_present`. A wave's loads share cache lines, so they go through L1.
  QK_DEVICE void load(bool is_present, const T* from) {
    QK_UNROLL
    for (int vector = 0; vector < words / 4; ++vector) {
      vectors_[vector] =
          is_present ? load_briefly_cached(from + vector * 4 * per_word<T>) : Words<4>{};
    }
  }

  QK_DEVICE float operator[](int index) const {
    float values[per_word<T>];
    unpack<T>(word(index / per_word<T>), values);
    return values[index % per_word<T>];
  }

  /// Unless `is_asymmetric`, only its amax is right.
  QK_DEVICE Extent extent(bool is_asymmetric) const {
    if (!is_asymmetric) return {widened(largest([](std::uint32_t bits) { return bits & ~signs; }))};
    // As unsigned integers, negative numbers lie above the others, in order of magnitude.
    const auto farthest = [&](std::uint32_t flipped) {
      const std::uint32_t bits = largest([&](std::uint32_t own) { return own ^ flipped; });
      return widened(larger(bits, sign) - sign);
    };
    return {farthest(signs), farthest(0)};
  }

 private:
  static constexpr int words = size / per_word<T>;
  static constexpr std::uint32_t sign = 1U << (bits_of_type<T> - 1);
  static constexpr std::uint32_t signs = sign | detail::fp32_sign;

  QK_DEVICE std::uint32_t word(int index) const { return vectors_[index / 4].at[index % 4]; }

  /// The largest element as an unsigned integer, once `change` has been applied to each word.
  template <class Change>
  QK_DEVICE std::uint32_t largest(const Change& change) const {
    std::uint32_t found = change(word(0));
    QK_UNROLL
    for (int index = 1; index < words; ++index) {
      const std::uint32_t next = change(word(index));
      found = is_half<T> ? larger_halves(found, next) : larger(found, next);
    }
    return is_half<T> ? larger(found >> 16U, found & 0xFFFFU) : found;
  }

  QK_DEVICE static MagnitudeBits widened(std::uint32_t magnitude) {
    float values[per_word<T>];
    unpack<T>(magnitude, values);
    return bits_of(values[0]);
  }

  Words<4> vectors_[words / 4];
};

}  // namespace quantkernels::gpu::portable::groupwise
