// What a tile's patches pass to each other through shared memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/portable/quantize/patch.hpp"

namespace quantkernels::gpu::portable::quantize {

/// Each patch's maximum of each of its rows, or of its columns. Atomics on a line's slot would
/// queue behind each other.
template <class Value, int tile_rows>
class LineMaxima {
 public:
  using Vector = RealVector<Value>;

  /// A vector of padding keeps the patches of a row in different banks.
  static constexpr int vectors_per_patch_column = tile_rows / Vector::size + 1;

  QK_DEVICE LineMaxima(Vector* memory, ScaledLines lines, int patches_across)
      : memory_(memory),
        is_per_row_(lines == ScaledLines::rows),
        pitch_(is_per_row_ ? vectors_per_patch_column : patches_across),
        patches_(is_per_row_ ? patches_across : tile_rows / patch_rows) {}

  template <class Output>
  QK_DEVICE void write(const Patch<Value, Output>& patch) const {
    const int along = patch.column / Vector::size;
    if (!is_per_row_) {
      memory_[patch.row / patch_rows * pitch_ + along] = largest_magnitudes(patch.real);
      return;
    }
    QK_UNROLL
    for (int row = 0; row < patch_rows; row += Vector::size) {
      memory_[along * pitch_ + (patch.row + row) / Vector::size] =
          Vector::largest_of_each(patch.real + row);
    }
  }

  QK_DEVICE MagnitudeBits of_block(const PatchBlocks& blocks, int row, int column) const {
    const int count =
        is_per_row_ ? blocks.columns.value() / Vector::size : blocks.rows.value() / patch_rows;
    const int first = (is_per_row_ ? column : row) * count;
    const int end = std::min(first + count, patches_);
    const auto* const line = reinterpret_cast<const Value*>(memory_) + (is_per_row_ ? row : column);
    MagnitudeBits amax = 0;
#pragma unroll 4
    for (int patch = first; patch < end; ++patch) {
      amax = larger(amax, bits_of(widen(line[patch * pitch_ * Vector::size])));
    }
    return amax;
  }

 private:
  Vector* memory_;
  bool is_per_row_;
  int pitch_;
  int patches_;  ///< Along a line.
};

/// A square tile's codes by columns, so that the transposed copy is written in whole cache lines.
template <int size>
struct ColumnCodes {
  static constexpr int pieces = size / patch_rows;

  template <class Patch>
  QK_DEVICE void write(const Patch& patch, const typename Patch::RowCodes (&codes)[patch_rows]) {
    constexpr int width = Patch::Vector::size;
    QK_UNROLL
    for (int column = 0; column < width; ++column) {
      const auto half = [&](int row) {
        const auto word = [&](int down) { return codes[row + down].at[column / 4]; };
        return gather_bytes(column % 4, word(0), word(1), word(2), word(3));
      };
      at[patch.column + column][swizzled(patch.row / patch_rows, patch.column / width)] = {
          {half(0), half(4)}};
    }
  }

  /// The whole block calls it. `width` is that of a patch.
  template <int width>
  QK_DEVICE void store(const TiledOutput& output, const Tile& tile, int threads) const {
    const int piece = thread_index() % pieces;
    const int rows = std::min(tile.rows - piece * patch_rows, +patch_rows);
    if (rows <= 0) return;
    const std::int64_t stride = output.tiling.columns.strides.code;
    const int step = threads / pieces;
    int column = thread_index() / pieces;
    auto* line = static_cast<std::uint8_t*>(output.codes) + tile.origin.code +
                 wide(column) * stride + piece * patch_rows;
    const auto codes = [&] { return at[column][swizzled(piece, column / width)]; };
    if (rows == patch_rows && is_aligned(line, patch_rows) && stride % patch_rows == 0) {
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
  /// Neighbouring patches write to different banks.
  QK_DEVICE static int swizzled(unsigned piece, unsigned patch) { return piece ^ (patch % pieces); }
};

}  // namespace quantkernels::gpu::portable::quantize
