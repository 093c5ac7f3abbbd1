// What one wave keeps for its rows of attention: the running softmax and the output.
#pragma once

#include <limits>
#include <type_traits>

#include "gpu/arch/exponential.hpp"
#include "gpu/common/attention_output.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/portable/attention/products.hpp"

namespace quantkernels::gpu::portable::attention {

/// Softmax over one tile of keys after another, in base 2, and the sum of values that it weights.
template <class Shape>
class RunningRows {
  using Instruction = Shape::ValueInstruction;
  using Element = Instruction::Element;
  using Logits = Shape::Logits;
  using Sums = WaveTile<Instruction, Shape::wave_queries, Shape::value_size>;
  using Weights = WaveWeights<Shape>;
  static constexpr int lane_rows = Logits::lane_rows;

  /// FP8 has too little range for a long tail behind one large logit, so its weights are relative
  /// to the largest of their own tile.
  static constexpr bool weighs_by_tile = sizeof(Element) == 1;
  /// The largest weight is 2^headroom, which leaves the type's range to the others.
  static constexpr int headroom = std::is_same_v<Element, Fp16>       ? 14
                                  : std::is_same_v<Element, E4M3>     ? 8
                                  : std::is_same_v<Element, E4M3Fnuz> ? 7
                                                                      : 0;
  static constexpr float top_weight = 1 << headroom;
  /// Folded into V's scales, which could otherwise overflow the sums.
  static constexpr float unit = Shape::has_value_scales ? 1 / top_weight : 1.0F;

 public:
  QK_DEVICE RunningRows() { QK_UNROLL for (float& origin : origin_) origin = lowest_float; }

  /// Takes in one tile. `scales` are its values', of which only the first is read unless they vary.
  QK_DEVICE void add(Logits logits, Shape::ValueTile& values, const AttentionProblem& problem,
                     const float* scales, bool scales_vary) {
    Change change = to_weights(logits);
    if (weighs_by_tile && needs_true_sums(problem)) add_to_true_sums(logits, change);
    // Summing the weights after they are rounded makes a constant V come back exactly.
    if (Shape::has_value_scales && scales_vary) {
      add_to_sums(Weights(logits), change);
      fold_scales(logits, scales, change);
    }
    const Weights weights(logits);
    if (!Shape::has_value_scales || !scales_vary) {
      add_to_sums(weights, change);
      if constexpr (Shape::has_value_scales) {
        QK_UNROLL for (float& gain : change.gain) gain *= scales[0] * unit;
      }
    }
    add_to_output(weights, values, problem.value_size, change);
  }

  QK_DEVICE void spoil() {
    QK_UNROLL for (float& sum : sum_) sum = std::numeric_limits<float>::quiet_NaN();
  }

  /// Writes the rows' LSE and returns their output.
  QK_DEVICE const Sums& finish(const AttentionProblem& problem, const QueryTile& tile,
                               int first_row) {
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const float ratio = weighs_by_tile && needs_true_sums(problem) ? true_ratio(i) : 1.0F;
      const RowEnd end = end_row(problem, tile.head, origin_[i], sum_[i] * ratio);
      const int row = first_row + Sums::row(i);
      if (problem.lse.data != nullptr && Sums::first_column() == 0 && row < tile.rows) {
        *AttentionProblem::query_row<float>(problem.lse, tile.sequence, tile.first + row,
                                            tile.head) = end.lse;
      }
      QK_UNROLL for (int j = 0; j < Sums::lane_columns; ++j) {
        output_(i, j) = sum_[i] == 0.0F ? 0.0F : output_(i, j) * (end.factor * ratio / unit);
      }
    }
    return output_;
  }

 private:
  /// What brings earlier tiles' sums, and this tile's, to the new origin.
  struct Change {
    float decay[lane_rows];
    float gain[lane_rows];
  };

  /// Passes over NaN, which reaches the result through its weight.
  QK_DEVICE static float larger(float a, float b) { return __builtin_fmaxf(a, b); }

  template <class ValueAt>
  QK_DEVICE static float largest_in_row(ValueAt value_at) {
    float maximum = value_at(0);
    QK_UNROLL for (int j = 1; j < Logits::lane_columns; ++j) maximum = larger(maximum, value_at(j));
    return reduce_across_row<Instruction>(maximum, [](float a, float b) { return larger(a, b); });
  }

  /// From 2^23 on, the subtraction could round to more headroom than the type has.
  QK_DEVICE static float origin_for(float maximum) {
    return __builtin_fabsf(maximum) < 0x1p23F ? maximum - headroom : maximum;
  }

  QK_DEVICE Change to_weights(Logits& logits) {
    Change change;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const float own = origin_for(largest_in_row([&](int j) { return logits(i, j); }));
      const float origin = larger(origin_[i], own);
      const float base = weighs_by_tile ? larger(own, lowest_float) : origin;
      change.decay[i] = fast_exp2(origin_[i] - origin);
      change.gain[i] = weighs_by_tile ? fast_exp2(base - origin) : 1.0F;
      origin_[i] = origin;
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
        logits(i, j) = fast_exp2(logits(i, j) - base);
      }
    }
    return change;
  }

  /// Multiplies each weight by its value's scale, and brings each row's largest back to the top.
  QK_DEVICE static void fold_scales(Logits& weights, const float* scales, Change& change) {
    const float* own = scales + Logits::first_column();
    for_each_logit(weights, [&](float& weight, int, int column) { weight *= own[column] * unit; });
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const float largest = largest_in_row([&](int j) { return __builtin_fabsf(weights(i, j)); });
      const float gain = larger(largest / top_weight, 0x1p-126F);
      const float inverse = fast_reciprocal(gain);
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) weights(i, j) *= inverse;
      change.gain[i] *= gain;
    }
  }

  /// The sum of a few weights that are rounded to FP8 is too far off for these.
  QK_DEVICE static bool needs_true_sums(const AttentionProblem& problem) {
    return problem.lse.data != nullptr || problem.sinks.is_present;
  }

  QK_DEVICE void add_to_true_sums(const Logits& weights, const Change& change) {
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      float sum = weights(i, 0);
      QK_UNROLL for (int j = 1; j < Logits::lane_columns; ++j) sum += weights(i, j);
      true_share_[i] = __builtin_fmaf(true_share_[i], change.decay[i], sum * change.gain[i]);
    }
  }

  /// Of a row's sum before rounding to that after.
  QK_DEVICE float true_ratio(int i) const {
    const float sum =
        reduce_across_row<Instruction>(true_share_[i], [](float a, float b) { return a + b; });
    return sum_[i] == 0.0F ? 1.0F : sum / sum_[i];
  }

  QK_DEVICE void add_to_sums(const Weights& weights, const Change& change) {
    const auto sums = weights.row_sums();
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      sum_[i] = __builtin_fmaf(sum_[i], change.decay[i], sums(i, 0) * change.gain[i]);
    }
  }

  /// Matrix units truncate as they accumulate, so each tile is summed apart and added in fp32.
  QK_DEVICE void add_to_output(const Weights& weights, Shape::ValueTile& values, int value_size,
                               const Change& change) {
    // V's padding is skipped in groups of this many columns. A compiler overlaps the products
    // within a group, which is faster for as long as they fit in the registers.
    constexpr bool has_spare_registers = lane_rows * Sums::lane_columns <= 64;
    constexpr int group = Shape::has_bulky_operands      ? Instruction::n
                          : !has_spare_registers         ? 32
                          : Instruction::wave_size == 64 ? 128
                                                         : 64;
    QK_UNROLL for (int first = 0; first < Sums::width; first += group) {
      if (first > 0 && first >= value_size) continue;
      QK_UNROLL for (int column = first; column < first + group; column += Instruction::n) {
        if (column < Sums::width) add_strip(weights.times(values, column), column, change);
      }
    }
  }

  QK_DEVICE void add_strip(const Weights::Strip& product, int column, const Change& change) {
    constexpr int strip_columns = Sums::Layout::columns;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      QK_UNROLL for (int j = 0; j < strip_columns; ++j) {
        float& sum = output_(i, column / Instruction::n * strip_columns + j);
        sum = __builtin_fmaf(sum, change.decay[i], product(i, j) * change.gain[i]);
      }
    }
  }

  float origin_[lane_rows];  ///< The logit whose weight is 1. Finite, so that −∞ has weight 0.
  float sum_[lane_rows]{};
  float true_share_[lane_rows]{};  ///< This lane's part of the sum before rounding.
  Sums output_;
};

}  // namespace quantkernels::gpu::portable::attention
