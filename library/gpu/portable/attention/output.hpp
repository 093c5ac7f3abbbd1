// One wave's PV accumulator.
#pragma once

#include "gpu/common/attention_output.hpp"
#include "gpu/portable/attention/softmax.hpp"

namespace quantkernels::gpu::portable::attention {

template <class Shape>
class Output {
  using Instruction = Shape::ValueInstruction;
  using Tile = WaveTile<Instruction, Shape::wave_queries, Shape::value_size>;
  using Probabilities = Softmax<Shape>::Probabilities;

 public:
  /// Matrix units truncate as they accumulate, so each tile is summed apart and added in fp32.
  QK_DEVICE void add(const Probabilities& p, Shape::ValueTile& values, int value_size) {
    // V's padding is skipped in groups of this many columns. A compiler overlaps the MMAs within a
    // group, which is faster for as long as they fit in the registers.
    constexpr bool has_spare_registers = Tile::lane_rows * Tile::lane_columns <= 64;
    constexpr int group = Shape::has_bulky_operands      ? Instruction::n
                          : !has_spare_registers         ? 32
                          : Instruction::wave_size == 64 ? 128
                                                         : 64;
    QK_UNROLL for (int first = 0; first < Tile::width; first += group) {
      if (first > 0 && first >= value_size) continue;
      QK_UNROLL for (int column = first; column < first + group; column += Instruction::n) {
        if (column < Tile::width) add_fragment(p, values, column);
      }
    }
  }

  /// Writes the rows' LSE, and returns their normalised output.
  QK_DEVICE const Tile& finish(const Softmax<Shape>& softmax, const AttentionProblem& problem,
                               const QueryTile& tile, int first_row) {
    QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
      const auto [max, sum] = softmax.row(i);
      const float ratio = softmax.exact_ratio(i);
      const RowEnd end = end_row(problem, tile.head, {max, sum * ratio});
      const int row = first_row + Tile::row(i);
      if (problem.lse.data != nullptr && Tile::first_column() == 0 && row < tile.rows) {
        *AttentionProblem::query_row<float>(problem.lse, tile.sequence, tile.first + row,
                                            tile.head) = end.lse;
      }
      QK_UNROLL for (int j = 0; j < Tile::lane_columns; ++j) {
        tile_(i, j) = sum == 0.0F ? 0.0F : tile_(i, j) * (end.factor * ratio / softmax.unit);
      }
    }
    return tile_;
  }

 private:
  QK_DEVICE void add_fragment(const Probabilities& p, Shape::ValueTile& values, int column) {
    const auto product = p.operand.times(values, column);
    QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
      QK_UNROLL for (int j = 0; j < Tile::fragment_columns; ++j) {
        float& sum = tile_(i, column / Instruction::n * Tile::fragment_columns + j);
        sum = __builtin_fmaf(sum, p.rescaling.decay[i], product(i, j) * p.rescaling.gain[i]);
      }
    }
  }

  Tile tile_;
};

}  // namespace quantkernels::gpu::portable::attention
