// QK_LAYOUT_INTERLEAVED, the order of 4-bit codes that wgmma's register operand widens fastest.
#pragma once

#include <array>
#include <cstdint>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline formats {

/// Each 32 codes of a row keep their 16 bytes. Word t has pair t of every eight codes, which is
/// what lane t of a quad multiplies. A pair's codes lie 16 bits apart, so one mask takes out both.
struct Interleaved {
  static constexpr int chunk_codes = 32;
  static constexpr int chunk_bytes = 16;
  /// Of a word's first code. There it counts in units of 1 from 32 in bf16, so that every zero
  /// point can be subtracted exactly.
  static constexpr int first_bit = 2;

  using Chunk = std::array<std::uint32_t, 4>;

  /// Brings one of a word's four pairs to `first_bit` of each half.
  QK_HOST_DEVICE static std::uint32_t pair(std::uint32_t word, int index) {
    return rotated_right(word, 4 * index);
  }

  QK_HOST_DEVICE static int word_of(int code) { return code / 2 % 4; }

  /// Code number `code` of a chunk, from the word that holds it.
  QK_HOST_DEVICE static std::uint32_t read(std::uint32_t word, int code) {
    return rotated_right(word, bit_of(code)) & 0xFU;
  }

  QK_HOST_DEVICE static Chunk from_plain(const Chunk& plain) {
    Chunk chunk{};
    for (int code = 0; code < chunk_codes; ++code) {
      chunk[word_of(code)] |= rotated_right(plain[code / 8] >> code % 8 * 4 & 0xFU, -bit_of(code));
    }
    return chunk;
  }

  QK_HOST_DEVICE static Chunk to_plain(const Chunk& chunk) {
    Chunk plain{};
    for (int code = 0; code < chunk_codes; ++code) {
      plain[code / 8] |= read(chunk[word_of(code)], code) << code % 8 * 4;
    }
    return plain;
  }

 private:
  QK_HOST_DEVICE static int bit_of(int code) { return first_bit + code / 8 * 4 + code % 2 * 16; }

  QK_HOST_DEVICE static std::uint32_t rotated_right(std::uint32_t word, int bits) {
    return word >> (bits & 31) | word << (-bits & 31);
  }
};

}  // namespace quantkernels::inline formats
