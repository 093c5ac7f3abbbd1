// What one wave keeps for its rows of attention: the running softmax and the output.
#pragma once

#include <limits>
#include <numbers>
#include <type_traits>

#include "gpu/arch/exponential.hpp"
#include "gpu/wave_tile.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu {

inline constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// Where a wave's rows lie in the problem.
struct QueryRows {
  int batch;
  int head;
  int first;
};

/// Turns products into logits, and gives −∞ to the keys that a row does not see.
template <class Scores>
QK_DEVICE void scale_and_mask(Scores& scores, float scale, const AttentionProblem& problem,
                              int first_query, int first_key) {
  QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
    QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) scores(i, j) *= scale;
  }
  if (first_key + Scores::width <= problem.key_end(first_query)) return;
  QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
    const int visible =
        problem.key_end(first_query + Scores::row(i)) - first_key - Scores::first_column();
    QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
      if (Scores::column_offset(j) >= visible) scores(i, j) = minus_infinity;
    }
  }
}

/// Softmax over one tile of keys after another, in base 2.
template <class Instruction, int rows, int keys>
class RunningSoftmax {
  using Logits = WaveTile<Instruction, rows, keys>;
  static constexpr int lane_rows = Logits::lane_rows;
  // The largest weight is 2^headroom, so that fp16 keeps a long tail behind one large logit.
  static constexpr int headroom = std::is_same_v<typename Instruction::Element, Fp16> ? 14 : 0;

 public:
  struct Weights {
    /// Brings the weights back to at most about 1.
    static constexpr float unit = 1.0F / (1 << headroom);

    WaveOperand<Instruction, rows, keys> matrix;
    float decay[lane_rows];  ///< Brings what earlier tiles gave to the scale of these weights.
  };

  QK_DEVICE RunningSoftmax() {
    QK_UNROLL for (float& origin : origin_) origin = std::numeric_limits<float>::lowest();
  }

  QK_DEVICE Weights update(Logits logits) {
    float decay[lane_rows];
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const float origin = larger(origin_[i], origin_for(row_maximum(logits, i)));
      decay[i] = fast_exp2(origin_[i] - origin);
      origin_[i] = origin;
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
        logits(i, j) = fast_exp2(logits(i, j) - origin);
      }
    }
    Weights weights{WaveOperand<Instruction, rows, keys>(logits), {}};
    // Summing the weights after they are rounded makes a constant V come back exactly.
    const auto sums = weights.matrix.row_sums();
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      weights.decay[i] = decay[i];
      sum_[i] = sum_[i] * decay[i] + sums(i, 0);
    }
    return weights;
  }

  /// 0 for a row that has seen no key.
  QK_DEVICE float sum(int i) const { return sum_[i]; }

  QK_DEVICE void store_lse(const AttentionProblem& problem, QueryRows where) const {
    if (problem.lse.data == nullptr || Logits::first_column() != 0) return;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const int query = where.first + Logits::row(i);
      const float lse = (origin_[i] + fast_log2(sum_[i])) * std::numbers::ln2_v<float>;
      if (query < problem.queries) *problem.lse.row<float>(where.batch, query, where.head) = lse;
    }
  }

 private:
  /// Passes over NaN, which reaches the result through its weight.
  QK_DEVICE static float larger(float a, float b) { return __builtin_fmaxf(a, b); }

  QK_DEVICE static float row_maximum(const Logits& logits, int i) {
    float maximum = logits(i, 0);
    QK_UNROLL for (int j = 1; j < Logits::lane_columns; ++j) {
      maximum = larger(maximum, logits(i, j));
    }
    return reduce_across_row<Instruction>(maximum, [](float a, float b) { return larger(a, b); });
  }

  /// From 2^24 on, the subtraction could round to more headroom than fp16 has.
  QK_DEVICE static float origin_for(float maximum) {
    return __builtin_fabsf(maximum) < 0x1p24F ? maximum - headroom : maximum;
  }

  float origin_[lane_rows];  ///< The logit whose weight is 1. Finite, so that −∞ has weight 0.
  float sum_[lane_rows]{};
};

template <class Instruction, int row_count, int columns>
class RunningOutput {
  using Sums = WaveTile<Instruction, row_count, columns>;
  // V's padding is skipped in groups of this many columns. A compiler overlaps the products within
  // a group, which is faster for as long as they fit in the registers.
  static constexpr bool has_spare_registers = Sums::lane_rows * Sums::lane_columns <= 64;
  static constexpr int group = has_large_operands<Instruction> ? Instruction::n
                               : has_spare_registers           ? 64
                                                               : 32;

 public:
  /// Matrix units truncate as they accumulate, so each tile is summed apart and added in fp32.
  template <class Weights, class Values>
  QK_DEVICE void add(const Weights& weights, const Values& values, int value_size, float scale) {
    constexpr int strip_columns = Sums::Layout::columns;
    QK_UNROLL for (int strip = 0; strip < Sums::across; ++strip) {
      const int column = strip * Instruction::n;
      if (group < columns && column / group * group >= value_size) continue;
      const auto product = weights.matrix.times(values, column);
      QK_UNROLL for (int i = 0; i < Sums::lane_rows; ++i) {
        QK_UNROLL for (int j = 0; j < strip_columns; ++j) {
          float& sum = sums_(i, strip * strip_columns + j);
          sum = __builtin_fmaf(sum, weights.decay[i], product(i, j) * scale);
        }
      }
    }
  }

  /// Divides each row by `unit` times its sum of weights.
  template <class Softmax>
  QK_DEVICE void normalize(const Softmax& softmax, float unit) {
    QK_UNROLL for (int i = 0; i < Sums::lane_rows; ++i) {
      const float factor = 1.0F / (softmax.sum(i) * unit);
      QK_UNROLL for (int j = 0; j < Sums::lane_columns; ++j) {
        sums_(i, j) = softmax.sum(i) == 0.0F ? 0.0F : sums_(i, j) * factor;
      }
    }
  }

  QK_DEVICE const Sums& rows() const { return sums_; }

 private:
  Sums sums_;
};

}  // namespace quantkernels::gpu
