// What the quantisation kernels do to the values that a thread holds.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/common/activate.hpp"
#include "gpu/portable/quantize/hif8.hpp"
#include "problem/quantize.hpp"

namespace quantkernels::gpu::portable::quantize {

/// 16 bytes of real values, which stay packed until they are used.
template <class T>
struct RealVector {
  static constexpr int size = 16 / sizeof(T);

  Words<4> words;

  QK_DEVICE static RealVector load_if(bool is_present, const T* from) {
    return {is_present ? load_once(from) : Words<4>{}};
  }

  QK_DEVICE float operator[](int index) const {
    float values[per_word<T>];
    unpack<T>(words.at[index / per_word<T>], values);
    return values[index % per_word<T>];
  }

  /// Element by element, for vectors of magnitudes.
  QK_DEVICE void raise_to(const RealVector& other) {
    QK_UNROLL
    for (int word = 0; word < 4; ++word)
      words.at[word] = larger_word(words.at[word], other.words.at[word]);
  }

  QK_DEVICE RealVector magnitudes() const {
    RealVector sizes = *this;
    QK_UNROLL
    for (std::uint32_t& word : sizes.words.at) word &= sizeof(T) == 4 ? 0x7FFFFFFFU : 0x7FFF7FFFU;
    return sizes;
  }

  /// For a vector of magnitudes.
  QK_DEVICE MagnitudeBits largest() const {
    const std::uint32_t word = folded();
    if constexpr (sizeof(T) == 4) {
      return word;
    } else {
      return bits_of(widen(T{static_cast<std::uint16_t>(larger(word >> 16U, word & 0xFFFFU))}));
    }
  }

  /// The largest magnitude in each of `size` vectors.
  QK_DEVICE static RealVector largest_of_each(const RealVector* vectors) {
    RealVector each;
    QK_UNROLL
    for (int word = 0; word < 4; ++word) {
      const std::uint32_t first = vectors[word * per_word<T>].magnitudes().folded();
      if constexpr (sizeof(T) == 4) {
        each.words.at[word] = first;
      } else {
        const std::uint32_t second = vectors[2 * word + 1].magnitudes().folded();
        each.words.at[word] =
            larger_halves(pick_bytes(first, second, 0x5410), pick_bytes(first, second, 0x7632));
      }
    }
    return each;
  }

 private:
  QK_DEVICE std::uint32_t folded() const {
    return larger_word(larger_word(words.at[0], words.at[1]),
                       larger_word(words.at[2], words.at[3]));
  }

  QK_DEVICE static std::uint32_t larger_word(std::uint32_t a, std::uint32_t b) {
    return sizeof(T) == 4 ? larger(a, b) : larger_halves(a, b);
  }
};

template <int count>
QK_DEVICE Words<2 * count> joined(const Words<count>& low, const Words<count>& high) {
  Words<2 * count> words;
  QK_UNROLL
  for (int word = 0; word < count; ++word) {
    words.at[word] = low.at[word];
    words.at[count + word] = high.at[word];
  }
  return words;
}

/// The largest magnitude in each place of some vectors.
template <class T, int count>
QK_DEVICE RealVector<T> largest_magnitudes(const RealVector<T> (&vectors)[count]) {
  RealVector<T> largest = vectors[0].magnitudes();
  QK_UNROLL
  for (int index = 1; index < count; ++index) largest.raise_to(vectors[index].magnitudes());
  return largest;
}

template <class Format>
QK_DEVICE std::uint32_t with_nan_as_zero(std::uint32_t codes) {
  constexpr std::uint32_t low_bits = 0x7F7F7F7FU;
  if constexpr (std::is_same_v<Format, std::int8_t>) {
    return codes;
  } else if constexpr (Format::nan_code == 0x80) {
    return codes & (((codes & low_bits) + low_bits) | low_bits);
  } else {
    const std::uint32_t is_nan = ((codes & low_bits) + 0x01010101U) & ~low_bits;
    return codes & ~(is_nan - (is_nan >> 7U));
  }
}

/// Casts `count` products, a multiple of 4. `value(index)` gives each.
template <class Format, int count, class Value>
QK_DEVICE Words<count / 4> encode(CastOptions cast, const Value& value) {
  Words<count / 4> codes;
  const auto for_each_word = [&](const auto& word_of) {
    QK_UNROLL
    for (int word = 0; word < count / 4; ++word) {
      codes.at[word] =
          word_of(value(4 * word), value(4 * word + 1), value(4 * word + 2), value(4 * word + 3));
    }
  };
  if constexpr (!std::is_same_v<Format, HiF8>) {
    for_each_word([](auto... values) { return pack<Format>(values...); });
  } else if (cast.is_hybrid) {
    for_each_word([](auto... values) { return Hif8Casts<Format>::hybrid(values...); });
  } else {
    for_each_word([](auto... values) { return Hif8Casts<Format>::nearest(values...); });
  }
  if (cast.nan_to_zero) {
    QK_UNROLL
    for (std::uint32_t& word : codes.at) word = with_nan_as_zero<Format>(word);
  }
  return codes;
}

}  // namespace quantkernels::gpu::portable::quantize
