// One wave's PV accumulator.
#pragma once

#include "gpu/portable/attention/results.hpp"
#include "gpu/portable/attention/softmax.hpp"

namespace quantkernels::gpu::portable::attention {

template <class Shape>
class Output {
  using Instruction = Shape::ValueInstruction;
  using Tile = WaveTile<Instruction, Shape::wave_queries, Shape::value_size>;
  using Probabilities = Softmax<Shape>::Probabilities;

 public:
  /// Matrix units truncate as they accumulate, so each tile is summed apart and added in fp32.
  template <class ValueSlices>
  QK_DEVICE void add(const Probabilities& p, ValueSlices values, int value_size) {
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

  QK_DEVICE void scale_rows(const float (&factors)[Tile::lane_rows]) {
    for_each_logit(tile_, [&](float& sum, int i, int) { sum *= factors[i]; });
  }

  /// Records the rows' softmax, and returns their normalised output.
  QK_DEVICE const Tile& finish(const Softmax<Shape>& softmax, const BlockParameters& parameters,
                               const QueryTile& tile) {
    QK_UNROLL for (int i = 0; i < Tile::lane_rows; ++i) {
      const auto [max, sum] = softmax.row(i);
      const float ratio = softmax.exact_ratio(i);
      const float factor = finish_row(parameters, tile, Shape::first_row_of_wave() + Tile::row(i),
                                      {max, sum * ratio}, Tile::first_column() == 0);
      QK_UNROLL for (int j = 0; j < Tile::lane_columns; ++j) {
        tile_(i, j) = sum == 0.0F ? 0.0F : tile_(i, j) * (factor * ratio);
      }
    }
    return tile_;
  }

 private:
  template <class ValueSlices>
  QK_DEVICE void add_fragment(const Probabilities& p, ValueSlices values, int column) {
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
