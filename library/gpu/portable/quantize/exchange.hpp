// What the threads of a tile exchange through shared memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/portable/quantize/thread_tile.hpp"

namespace quantkernels::gpu::portable::quantize {

/// Each thread's amax of each of its rows, or of its columns. Atomics on one slot would serialise.
template <class Value, int tile_rows>
class LineMaxima {
 public:
  using Vector = RealVector<Value>;

  /// A vector of padding keeps the threads of a row in different banks.
  static constexpr int column_pitch = tile_rows / Vector::size + 1;

  QK_DEVICE LineMaxima(Vector* memory, ScaledLines lines, int threads_across)
      : memory_(memory),
        is_per_row_(lines == ScaledLines::rows),
        pitch_(is_per_row_ ? column_pitch : threads_across),
        threads_(is_per_row_ ? threads_across : tile_rows / thread_rows) {}

  template <class Output>
  QK_DEVICE void write(const ThreadTile<Value, Output>& own) const {
    const int along = own.column / Vector::size;
    if (!is_per_row_) {
      memory_[own.row / thread_rows * pitch_ + along] = largest_magnitudes(own.real);
      return;
    }
    QK_UNROLL
    for (int row = 0; row < thread_rows; row += Vector::size) {
      memory_[along * pitch_ + (own.row + row) / Vector::size] =
          Vector::largest_of_each(own.real + row);
    }
  }

  QK_DEVICE MagnitudeBits of_block(const ScaleBlocks& blocks, int row, int column) const {
    const int count =
        is_per_row_ ? blocks.columns.value() / Vector::size : blocks.rows.value() / thread_rows;
    const int first = (is_per_row_ ? column : row) * count;
    const int end = std::min(first + count, threads_);
    const auto* const line = reinterpret_cast<const Value*>(memory_) + (is_per_row_ ? row : column);
    MagnitudeBits amax = 0;
#pragma unroll 4
    for (int own = first; own < end; ++own) {
      amax = larger(amax, bits_of(widen(line[own * pitch_ * Vector::size])));
    }
    return amax;
  }

 private:
  Vector* memory_;
  bool is_per_row_;
  int pitch_;
  int threads_;  ///< Along a line.
};

/// A square tile's codes by columns, so that the transposed copy is written in whole cache lines.
template <int size>
struct ColumnCodes {
  static constexpr int pieces = size / thread_rows;

  template <class ThreadTile>
  QK_DEVICE void write(const ThreadTile& own,
                       const typename ThreadTile::RowCodes (&codes)[thread_rows]) {
    constexpr int width = ThreadTile::Vector::size;
    QK_UNROLL
    for (int column = 0; column < width; ++column) {
      const auto half = [&](int row) {
        const auto word = [&](int down) { return codes[row + down].at[column / 4]; };
        return gather_bytes(column % 4, word(0), word(1), word(2), word(3));
      };
      at[own.column + column][swizzled(own.row / thread_rows, own.column / width)] = {
          {half(0), half(4)}};
    }
  }

  /// The whole block calls it. `width` is that of a thread tile.
  template <int width>
  QK_DEVICE void store(const TiledOutput& output, const Tile& tile, int threads) const {
    const int piece = thread_index() % pieces;
    const int rows = std::min(tile.rows - piece * thread_rows, +thread_rows);
    if (rows <= 0) return;
    const std::int64_t stride = output.tiling.columns.strides.code;
    const int step = threads / pieces;
    int column = thread_index() / pieces;
    auto* line = static_cast<std::uint8_t*>(output.codes) + tile.origin.code +
                 wide(column) * stride + piece * thread_rows;
    const auto codes = [&] { return at[column][swizzled(piece, column / width)]; };
    if (rows == thread_rows && is_aligned(line, thread_rows) && stride % thread_rows == 0) {
      QK_UNROLL
      for (int turn = 0; turn < width; ++turn, column += step, line += step * stride) {
        if (column < tile.columns) store_words(line, codes());
      }
      return;
    }
#pragma unroll 1
    for (; column < tile.columns; column += step, line += step * stride) {
      auto bytes = detail::bit_cast<std::uint64_t>(codes());
#pragma unroll 1
      for (int row = 0; row < rows; ++row, bytes >>= 8U)
        line[row] = static_cast<std::uint8_t>(bytes);
    }
  }

  Words<2> at[size][pieces];

 private:
  /// Neighbouring threads write to different banks.
  QK_DEVICE static int swizzled(unsigned piece, unsigned own) { return piece ^ (own % pieces); }
};

}  // namespace quantkernels::gpu::portable::quantize
