// The layouts of attention's operands in shared memory, and how a wave reads them.
//
// A place in a tile is given in two parts that have no bit in common: one that depends on the
// thread, and one that is a constant once loops are unrolled, and so costs no register.
#pragma once

#include <cstddef>
#include <type_traits>

#include "gpu/portable/shared_tile.hpp"
#include "gpu/portable/wave_tile.hpp"

namespace quantkernels::gpu::portable::attention {

struct TilePlace {
  int row;
  int column;
};

template <class T, int rows, int columns>
struct PaddedTile : SharedTile<T, rows, columns> {
  QK_DEVICE T* place(TilePlace own, TilePlace step) {
    return &this->at[own.row + step.row][own.column + step.column];
  }
};

/// Holds the first 16 bytes of every row, then the next 16, and so on. That suits any width without
/// padding, and the 16 rows that an instruction reads are adjacent. Rows are exchanged within
/// eights so that the lanes of a copy, which write one row or every `written_rows_apart`th, also
/// differ in their banks.
template <class T, int row_count, int column_count, int written_rows_apart = 0>
struct alignas(16) SwizzledTile {
  using Element = T;
  static constexpr int rows = row_count;
  static constexpr int columns = column_count;
  static constexpr unsigned chunk = 16 / sizeof(T);
  static_assert(rows % 16 == 0 && columns % chunk == 0);

  QK_DEVICE T* place(TilePlace own, TilePlace step) { return place_in(this, 0, own, step); }

  /// The stage goes in before the swizzle, or a register would hold each swizzled address.
  QK_DEVICE static T* place_in(SwizzledTile* stages, unsigned stage, TilePlace own,
                               TilePlace step) {
    const unsigned own_start =
        start(own.row ^ twist(own), own.column) + stage * unsigned{sizeof(at)};
    auto* bytes =
        reinterpret_cast<std::byte*>(stages) + (own_start ^ 16 * (twist(step) ^ step.row % 8));
    return reinterpret_cast<T*>(bytes + start(step.row / 8 * 8, step.column));
  }

  T at[rows * columns];

 private:
  /// In bytes.
  QK_DEVICE static unsigned start(unsigned row, unsigned column) {
    return (column / chunk * rows + row) * 16 + column % chunk * sizeof(T);
  }

  /// AMD serves four rows of one chunk together with the next four of its neighbour, so neighbours
  /// must not swap those halves.
  QK_DEVICE static unsigned twist(TilePlace place) {
    const unsigned index = place.column / chunk;
    const unsigned by_column = index % 4 * 2 + index / 4 % 2;
    if constexpr (written_rows_apart == 0) {
      return by_column;
    } else {
      return by_column ^ (static_cast<unsigned>(place.row) / written_rows_apart % 8);
    }
  }
};

/// One of an array of swizzled tiles.
template <class Tile>
struct Stage {
  QK_DEVICE auto* place(TilePlace own, TilePlace step) const {
    return Tile::place_in(stages, index, own, step);
  }

  Tile* stages;
  int index;
};

template <class Operand>
struct SingleOperand {
  static constexpr int parts = 1;
  QK_DEVICE const Operand& part(int /*index*/) const { return only; }
  Operand only;
};

/// The operands of as many instructions as one read serves.
template <class Instruction, class Operand>
using SliceOf =
    std::conditional_t<Instruction::has_matrix_unit, typename Instruction::template Slice<Operand>,
                       SingleOperand<Operand>>;

template <class Instruction>
inline constexpr int slice_parts = SliceOf<Instruction, typename Instruction::A>::parts;

template <class Instruction>
inline constexpr int slice_k = slice_parts<Instruction> * Instruction::k;

template <class Instruction, class Operand, class Tile>
QK_DEVICE SliceOf<Instruction, Operand> read_slice(Tile& tile, int own_row, TilePlace step) {
  const int lane = lane_index<Instruction>();
  if constexpr (Instruction::has_matrix_unit) {
    constexpr int chunk = 16 / sizeof(typename Operand::Element);
    return Instruction::template load_slice<Operand>(lane, [&](int row, int index) {
      return reinterpret_cast<const WholeChunk*>(tile.place({own_row + row, index * chunk}, step));
    });
  } else {
    return {Instruction::template load<Operand>(tile.place({own_row, 0}, step), Tile::pitch, lane)};
  }
}

}  // namespace quantkernels::gpu::portable::attention
