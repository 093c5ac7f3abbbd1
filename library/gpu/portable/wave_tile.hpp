// Warp tiles: matrices that one wave holds in registers. A wave is a warp on NVIDIA.
#pragma once

#include "gpu/arch/convert.hpp"
#include "gpu/arch/matrix.hpp"

namespace quantkernels::gpu::portable {

template <class Instruction>
QK_DEVICE int lane_index() {
  return thread_index() % Instruction::wave_size;
}

/// An accumulator. A lane holds `lane_rows` × `lane_columns` values of it, which stay in registers
/// as long as they are indexed by unrolled loops.
template <class Instruction, int rows, int columns,
          class Value = SumOf<typename Instruction::Element>>
struct WaveTile {
  using Layout = Instruction::C::Layout;
  static_assert(rows % Instruction::m == 0 && columns % Instruction::n == 0);
  static constexpr int width = columns;
  static constexpr int down = rows / Instruction::m;
  static constexpr int across = columns / Instruction::n;
  static constexpr int lane_rows = down * Layout::rows;
  static constexpr int fragment_columns = Layout::columns;
  static constexpr int lane_columns = across * fragment_columns;

  Accumulator<Value, Layout> parts[down][across]{};

  QK_DEVICE Value& operator()(int i, int j) {
    return parts[i / Layout::rows][j / Layout::columns].at[i % Layout::rows][j % Layout::columns];
  }
  QK_DEVICE Value operator()(int i, int j) const {
    return parts[i / Layout::rows][j / Layout::columns].at[i % Layout::rows][j % Layout::columns];
  }

  QK_DEVICE static int row(int i, int lane = lane_index<Instruction>()) {
    return i / Layout::rows * Instruction::m + Layout::row(lane, i % Layout::rows);
  }
  /// A lane's column j is `first_column() + column_offset(j)`, and the second part is a constant.
  QK_DEVICE static int first_column() { return Layout::column(lane_index<Instruction>(), 0); }
  QK_DEVICE static constexpr int column_offset(int j) {
    return j / Layout::columns * Instruction::n + Layout::column(0, j % Layout::columns);
  }

  /// A loop that is not unrolled, for rare work. Only constants can index registers, so
  /// `change(column)` works on the first fragment's columns, which then move to the end.
  template <class Change>
  QK_DEVICE void rotate_fragments(Change change) {
#pragma unroll 1
    for (int column = 0; column < width; column += Instruction::n) {
      change(column);
      QK_UNROLL for (auto& fragments : parts) {
        const auto first = fragments[0];
        QK_UNROLL for (int at = 1; at < across; ++at) fragments[at - 1] = fragments[at];
        fragments[across - 1] = first;
      }
    }
  }

  /// Writes as many columns as the tile has, from column `first` on, to its rows from `first_row`.
  template <class Tile>
  QK_DEVICE void store(Tile& tile, int first_row, int first) const {
    static_assert(Tile::columns % Instruction::n == 0);
    constexpr int count = Tile::columns / Instruction::n * Layout::columns;
    const int skipped = first / Instruction::n * Layout::columns;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      float* to = &tile.at[first_row + row(i)][first_column()];
      QK_UNROLL for (int j = 0; j < count; ++j) to[column_offset(j)] = (*this)(i, skipped + j);
    }
  }
};

}  // namespace quantkernels::gpu::portable
