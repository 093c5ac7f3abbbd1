// The backward pass's MMAs, all on tiles in shared memory.
#pragma once

#include <cstdint>

#include "gpu/portable/attention_backward/shape.hpp"

namespace quantkernels::gpu::portable::attention_backward {

/// A wave's rows of `left × rightᵀ`: the scores, or the gradient of P.
template <class Shape, class Left, class Right>
QK_DEVICE Shape::Scores times_transposed(const Left& left, const Right& right) {
  using Instruction = Shape::Instruction;
  const int lane = Shape::lane();
  typename Shape::Scores sums;
#pragma unroll 2
  for (int k = 0; k < Left::columns; k += Instruction::k) {
    const auto a = Instruction::template load<typename Instruction::A>(
        &left.at[Shape::first_row_of_wave()][k], Left::pitch, lane);
    QK_UNROLL for (int across = 0; across < Shape::Scores::across; ++across) {
      Instruction::mma(sums.parts[0][across], a,
                       Instruction::template load<typename Instruction::B>(
                           &right.at[across * Instruction::n][k], Right::pitch, lane));
    }
  }
  return sums;
}

/// Rounds a wave's rows into a tile, as the operand of a later product.
template <class Shape, class Tile>
QK_DEVICE void share(const typename Shape::Scores& values, float factor, Tile& tile) {
  using Scores = Shape::Scores;
  using Element = Shape::Element;
  QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
    Element* row = &tile.at[Shape::first_row_of_wave() + Scores::row(i)][Scores::first_column()];
    QK_UNROLL for (int j = 0; j < Scores::lane_columns; j += 2) {
      const std::uint32_t pair = pack<Element>(values(i, j) * factor, values(i, j + 1) * factor);
      if constexpr (Scores::Layout::adjacent > 1) {
        store_words(row + Scores::column_offset(j), Words<1>{{pair}});
      } else {
        row[Scores::column_offset(j)].bits = static_cast<std::uint16_t>(pair);
        row[Scores::column_offset(j + 1)].bits = static_cast<std::uint16_t>(pair >> 16U);
      }
    }
  }
}

/// A block's accumulator of a gradient. Each wave has all its rows, and some of its columns.
template <class Shape, int rows, int columns>
class Gradient {
  using Instruction = Shape::Instruction;
  using Element = Shape::Element;
  using Sums = WaveTile<Instruction, rows, columns / Shape::waves>;
  using A = Instruction::A;

 public:
  /// Adds `left × right`.
  template <class Left, class Right>
  QK_DEVICE void add(const Left& left, const Right& right) {
    add_product(right, [&](int row, int k, int lane) {
      return Instruction::template load<A>(&left.at[row][k], Left::pitch, lane);
    });
  }

  /// Adds `leftᵀ × right`.
  template <class Left, class Right>
  QK_DEVICE void add_transposed(const Left& left, const Right& right) {
    add_product(right, [&](int row, int k, int lane) {
      return Instruction::template load_transposed<A>(&left.at[k][row], Left::pitch, lane);
    });
  }

  /// Writes `count` rows of `size` elements, from `first` on.
  QK_DEVICE void store(Element* first, std::int64_t stride, int count, int size,
                       float factor) const {
    const int lane = Shape::lane();
    const int lane_column = first_column() + Sums::first_column();
    QK_UNROLL for (int i = 0; i < Sums::lane_rows; ++i) {
      if (Sums::row(i, lane) >= count) continue;
      Element* row = first + Sums::row(i, lane) * stride + lane_column;
      QK_UNROLL for (int j = 0; j < Sums::lane_columns; ++j) {
        if (lane_column + Sums::column_offset(j) >= size) continue;
        row[Sums::column_offset(j)].bits =
            static_cast<std::uint16_t>(pack<Element>(sums_(i, j) * factor, 0.0F));
      }
    }
  }

 private:
  QK_DEVICE static int first_column() { return Shape::wave() * Sums::width; }

  template <class Right, class LoadLeft>
  QK_DEVICE void add_product(const Right& right, LoadLeft load_left) {
    const int lane = Shape::lane();
#pragma unroll 1
    for (int k = 0; k < Right::rows; k += Instruction::k) {
      A left[Sums::down];
      QK_UNROLL for (int down = 0; down < Sums::down; ++down) {
        left[down] = load_left(down * Instruction::m, k, lane);
      }
      QK_UNROLL for (int across = 0; across < Sums::across; ++across) {
        const auto b = Instruction::template load_transposed<typename Instruction::B>(
            &right.at[k][first_column() + across * Instruction::n], Right::pitch, lane);
        QK_UNROLL for (int down = 0; down < Sums::down; ++down) {
          Instruction::mma(sums_.parts[down][across], left[down], b);
        }
      }
    }
  }

  Sums sums_;
};

}  // namespace quantkernels::gpu::portable::attention_backward
