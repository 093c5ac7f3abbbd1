// Moves a tile's codes to an output whose columns are not adjacent, such as a transposed copy.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace quantkernels::cpu::quantize {

/// Exchanges the off-diagonal squares, `size` bytes wide, of eight words of eight bytes.
template <int size>
inline void swap_squares(std::array<std::uint64_t, 8>& words) {
  constexpr std::uint64_t low_halves = ~std::uint64_t{0} / ((std::uint64_t{1} << 8 * size) + 1);
#pragma GCC unroll 8
  for (int upper = 0; upper < 8; ++upper) {
    if ((upper & size) != 0) continue;
    const std::uint64_t change = (words[upper] >> 8 * size ^ words[upper + size]) & low_halves;
    words[upper] ^= change << 8 * size;
    words[upper + size] ^= change;
  }
}

inline void transpose_8x8(const std::uint8_t* from, std::int64_t from_stride, std::uint8_t* to,
                          std::int64_t to_stride) {
  static_assert(std::endian::native == std::endian::little);
  std::array<std::uint64_t, 8> words{};
#pragma GCC unroll 8
  for (int line = 0; line < 8; ++line) std::memcpy(&words[line], from + line * from_stride, 8);
  swap_squares<4>(words);
  swap_squares<2>(words);
  swap_squares<1>(words);
#pragma GCC unroll 8
  for (int line = 0; line < 8; ++line) std::memcpy(to + line * to_stride, &words[line], 8);
}

/// A tile's codes.
struct Codes {
  std::uint8_t* data;
  std::int64_t row_stride;
  std::int64_t column_stride;

  std::uint8_t* at(int row, int column) const {
    return data + row * row_stride + column * column_stride;
  }
};

/// `from` has adjacent columns.
inline void scatter(Codes from, Codes to, int rows, int columns) {
  const int square_rows = to.row_stride == 1 ? rows / 8 * 8 : 0;
  const int square_columns = columns / 8 * 8;
  for (int column = 0; column < square_columns; column += 8) {
    for (int row = 0; row < square_rows; row += 8) {
      transpose_8x8(from.at(row, column), from.row_stride, to.at(row, column), to.column_stride);
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (int column = row < square_rows ? square_columns : 0; column < columns; ++column) {
      *to.at(row, column) = *from.at(row, column);
    }
  }
}

}  // namespace quantkernels::cpu::quantize
