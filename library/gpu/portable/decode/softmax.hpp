// Decode's logits and online softmax, in base 2.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/arch/exponential.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/portable/decode/partitions.hpp"
#include "gpu/portable/decode/shape.hpp"

namespace quantkernels::gpu::portable::decode {

/// Applies the scales, the score modifiers and the mask to QK.
template <class Shape>
class WaveLogits {
  using Scores = Shape::Scores;

 public:
  QK_DEVICE WaveLogits(const Parameters& parameters, const Shape::Shared& shared,
                       const Partition& partition, float key_scale)
      : parameters_(parameters),
        problem_(parameters.problem),
        shared_(shared),
        partition_(partition) {
    const float base2_scale = problem_.softmax_scale * log2_e;
    QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
      const auto& found = row(i);
      scale_[i] = found.scale * key_scale * base2_scale;
      shift_[i] = problem_.restores_mean() ? found.mean_product * found.scale * base2_scale : 0;
    }
    const auto unmasked_for = [&](int row) {
      return problem_.visible_keys(partition.sequence, shared.row[row].where.query);
    };
    unmasked_ = {unmasked_for(partition.place.rows - 1).begin, unmasked_for(0).end};
  }

  QK_DEVICE void apply(Scores& scores, int first_key, const Shape::KeyScales& scales) const {
    if (Shape::has_scales && parameters_.has_fine_scales) {
      const float* own = scales.k + Scores::first_column();
      for_each_logit(scores, [&](float& score, int i, int column) {
        score = __builtin_fmaf(score, scale_[i] * own[column], shift_[i]);
      });
    } else {
      for_each_logit(scores, [&](float& score, int i, int /*column*/) {
        score = __builtin_fmaf(score, scale_[i], shift_[i]);
      });
    }
    const LogitTransform transform(problem_, partition_.sequence, first_key,
                                   [&](int i) { return row(i).where; });
    if (problem_.has_score_modifiers()) transform.template modify<Modifiers::any>(scores);
    if (first_key < unmasked_.begin || first_key + Shape::keys > unmasked_.end) {
      transform.mask(scores);
    }
  }

 private:
  QK_DEVICE const Shape::Row& row(int i) const {
    return shared_.row[std::min(Scores::row(i), partition_.place.rows - 1)];
  }

  const Parameters& parameters_;
  const AttentionProblem& problem_;
  const Shape::Shared& shared_;
  const Partition& partition_;
  float scale_[Scores::lane_rows];
  float shift_[Scores::lane_rows];
  KeyRange unmasked_;
};

template <class Shape>
class Softmax {
  using Instruction = Shape::Instruction;
  using Element = Shape::Element;
  using Scores = Shape::Scores;
  static constexpr int lane_rows = Scores::lane_rows;
  /// The largest P is 2^headroom, so that fp16 keeps a long tail behind one large logit.
  static constexpr int headroom = std::is_same_v<Element, Fp16> ? 14 : 0;

 public:
  using Logits = Scores;
  using TileState = Shape::KeyScales;

  struct Probabilities {
    typename Instruction::A operands[Scores::across];
    float decay[lane_rows];  ///< Brings the accumulator to the running max and the current unit.
  };

  /// With fine scales, V's are folded into P. Otherwise there is only `value_scale`.
  QK_DEVICE Softmax(bool has_fine_scales, float value_scale)
      : has_fine_scales_(Shape::has_scales && has_fine_scales) {
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      rows_[i] = {lowest_float, 0};
      unit_[i] = has_fine_scales_ ? unit_for(0) : value_scale;
    }
  }

  QK_DEVICE Probabilities update(Logits& logits, const TileState& scales) {
    Probabilities probs;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const float tile_max =
          reduce(logits, i, [](float a, float b) { return __builtin_fmaxf(a, b); });
      // From 2^24 on, the subtraction could round to more headroom than fp16 has.
      const bool leaves_room = !has_fine_scales_ && __builtin_fabsf(tile_max) < 0x1p24F;
      const float max = __builtin_fmaxf(rows_[i].max, leaves_room ? tile_max - headroom : tile_max);
      probs.decay[i] = fast_exp2(rows_[i].max - max);
      rows_[i].max = max;
      rows_[i].sum *= probs.decay[i];
      QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
        logits(i, j) = fast_exp2(logits(i, j) - max);
      }
    }
    if (has_fine_scales_) {
      QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
        rows_[i].sum += reduce(logits, i, [](float a, float b) { return a + b; });
        probs.decay[i] = scale_row(logits, i, scales, probs.decay[i]);
      }
    }
    QK_UNROLL for (int step = 0; step < Scores::across; ++step) {
      probs.operands[step] =
          Instruction::as_operand(round_fragment<Element>(logits.parts[0][step]));
    }
    if (!has_fine_scales_) add_rounded(probs);
    return probs;
  }

  QK_DEVICE void store(Shape::Shared& shared) const {
    if (Shape::wave() != 0 || Scores::first_column() != 0) return;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) shared.total[Scores::row(i)] = {row(i), unit_[i]};
  }

  QK_DEVICE SoftmaxRow row(int i) const { return rows_[i]; }

 private:
  template <class Combine>
  QK_DEVICE static float reduce(const Scores& scores, int i, Combine combine) {
    float result = scores(i, 0);
    QK_UNROLL for (int j = 1; j < Scores::lane_columns; ++j) result = combine(result, scores(i, j));
    return reduce_across_row<Instruction>(result, combine);
  }

  template <class To>
  QK_DEVICE static auto round_fragment(const Instruction::C& part) {
    Fragment<To, typename Scores::Layout> rounded;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      QK_UNROLL for (int word = 0; word < rounded.row_words; ++word) {
        rounded.words[i][word] = pack<To>(part.at[i][2 * word], part.at[i][2 * word + 1]);
      }
    }
    return rounded;
  }

  /// Summing P after it is rounded makes a constant V come back exactly.
  QK_DEVICE void add_rounded(const Probabilities& probs) {
    typename Instruction::B ones;
    QK_UNROLL for (auto& row : ones.words) {
      QK_UNROLL for (auto& word : row) word = pack<Element>(1.0F, 1.0F);
    }
    typename Instruction::C sums{};
    QK_UNROLL for (const auto& operand : probs.operands) Instruction::mma(sums, operand, ones);
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) rows_[i].sum += sums.at[i][0];
  }

  /// The power of two that divides `size` down to about 2^headroom.
  QK_DEVICE static float unit_for(float size) {
    const auto bits = detail::bit_cast<std::uint32_t>(__builtin_fmaxf(size, 0x1p-110F));
    return detail::bit_cast<float>((bits & detail::fp32_infinity) - (headroom << 23));
  }

  /// Folds V's scales into a row of P, and returns its decay. Each row has its own unit, so a large
  /// scale on a masked or improbable key costs it no precision.
  QK_DEVICE float scale_row(Scores& probs, int i, const Shape::KeyScales& scales, float decay) {
    QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
      probs(i, j) *= scales.v[Scores::first_column() + Scores::column_offset(j)];
    }
    const auto larger_size = [](float a, float b) {
      return __builtin_fmaxf(__builtin_fabsf(a), __builtin_fabsf(b));
    };
    largest_[i] = larger_size(largest_[i] * decay, reduce(probs, i, larger_size));
    const float old_unit = unit_[i];
    unit_[i] = unit_for(largest_[i]);
    const float inverse = fast_reciprocal(unit_[i]);
    QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) probs(i, j) *= inverse;
    return decay * inverse * old_unit;
  }

  bool has_fine_scales_;
  SoftmaxRow rows_[lane_rows];
  float unit_[lane_rows];       ///< Of the output
  float largest_[lane_rows]{};  ///< Of P times V's scales
};

}  // namespace quantkernels::gpu::portable::decode
