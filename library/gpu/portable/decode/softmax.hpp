// From a wave's products of Q and K to the weights of V, one tile of keys after another, in base 2.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/arch/exponential.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/portable/decode/partitions.hpp"
#include "gpu/portable/decode/shape.hpp"

namespace quantkernels::gpu::portable::decode {

/// Scales, adjusts and masks the products.
template <class Shape>
class Logits {
  using Scores = Shape::Scores;

 public:
  QK_DEVICE Logits(const Parameters& parameters, const Shape::Shared& shared, const Piece& piece,
                   float key_scale)
      : parameters_(parameters), problem_(parameters.problem), shared_(shared), piece_(piece) {
    const float base2_scale = problem_.softmax_scale * log2_e;
    QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
      const auto& found = row(i);
      scale_[i] = found.scale * key_scale * base2_scale;
      shift_[i] = problem_.restores_mean() ? found.mean_product * found.scale * base2_scale : 0;
    }
    const auto seen_by = [&](int row) {
      return problem_.visible_keys(piece.sequence, shared.row[row].where.query);
    };
    seen_by_all_ = {seen_by(piece.place.rows - 1).begin, seen_by(0).end};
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
    const auto row_of = [&](int i) { return row(i).where; };
    if (problem_.adjusts_logits()) {
      adjust_logits(scores, problem_, piece_.sequence, first_key, row_of);
    }
    if (first_key < seen_by_all_.begin || first_key + Shape::keys > seen_by_all_.end) {
      mask_logits(scores, problem_, piece_.sequence, first_key, row_of);
    }
  }

 private:
  QK_DEVICE const Shape::Row& row(int i) const {
    return shared_.row[std::min(Scores::row(i), piece_.place.rows - 1)];
  }

  const Parameters& parameters_;
  const AttentionProblem& problem_;
  const Shape::Shared& shared_;
  const Piece& piece_;
  float scale_[Scores::lane_rows];
  float shift_[Scores::lane_rows];
  KeyRange seen_by_all_;
};

template <class Shape>
class Softmax {
  using Instruction = Shape::Instruction;
  using Element = Shape::Element;
  using Scores = Shape::Scores;
  static constexpr int lane_rows = Scores::lane_rows;
  /// The largest weight is 2^headroom, so that fp16 keeps a long tail behind one large logit.
  static constexpr int headroom = std::is_same_v<Element, Fp16> ? 14 : 0;

 public:
  struct Weights {
    typename Instruction::A operands[Scores::across];
    float decay[lane_rows];  ///< Brings what earlier tiles gave to the scale of these weights.
  };

  /// With fine scales, V's go into the weights. Otherwise there is only `value_scale`.
  QK_DEVICE Softmax(bool has_fine_scales, float value_scale)
      : has_fine_scales_(Shape::has_scales && has_fine_scales) {
    QK_UNROLL for (auto& total : total_) {
      total = {lowest_float, 0, has_fine_scales_ ? unit_for(0) : value_scale};
    }
  }

  QK_DEVICE Weights update(Scores logits, const Shape::KeyScales& scales) {
    Weights weights;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      const float top = reduce(logits, i, [](float a, float b) { return __builtin_fmaxf(a, b); });
      // From 2^24 on, the subtraction could round to more headroom than fp16 has.
      const bool leaves_room = !has_fine_scales_ && __builtin_fabsf(top) < 0x1p24F;
      const float origin = __builtin_fmaxf(total_[i].origin, leaves_room ? top - headroom : top);
      weights.decay[i] = fast_exp2(total_[i].origin - origin);
      total_[i].origin = origin;
      total_[i].sum *= weights.decay[i];
      QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
        logits(i, j) = fast_exp2(logits(i, j) - origin);
      }
    }
    if (has_fine_scales_) {
      QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
        total_[i].sum += reduce(logits, i, [](float a, float b) { return a + b; });
        weights.decay[i] = scale_row(logits, i, scales, weights.decay[i]);
      }
    }
    QK_UNROLL for (int step = 0; step < Scores::across; ++step) {
      weights.operands[step] = Instruction::as_operand(round_sums<Element>(logits.parts[0][step]));
    }
    if (!has_fine_scales_) add_rounded(weights);
    return weights;
  }

  QK_DEVICE void store(Shape::Shared& shared) const {
    if (Shape::wave() != 0 || Scores::first_column() != 0) return;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) shared.total[Scores::row(i)] = total_[i];
  }

 private:
  template <class Combine>
  QK_DEVICE static float reduce(const Scores& scores, int i, Combine combine) {
    float result = scores(i, 0);
    QK_UNROLL for (int j = 1; j < Scores::lane_columns; ++j) result = combine(result, scores(i, j));
    return reduce_across_row<Instruction>(result, combine);
  }

  template <class To>
  QK_DEVICE static auto round_sums(const Instruction::C& part) {
    Fragment<To, typename Scores::Layout> rounded;
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) {
      QK_UNROLL for (int word = 0; word < rounded.row_words; ++word) {
        rounded.words[i][word] = pack<To>(part.at[i][2 * word], part.at[i][2 * word + 1]);
      }
    }
    return rounded;
  }

  /// Summing the weights after they are rounded makes a constant V come back exactly.
  QK_DEVICE void add_rounded(const Weights& weights) {
    typename Instruction::B ones;
    QK_UNROLL for (auto& row : ones.words) {
      QK_UNROLL for (auto& word : row) word = pack<Element>(1.0F, 1.0F);
    }
    typename Instruction::C sums{};
    QK_UNROLL for (const auto& operand : weights.operands) Instruction::mma(sums, operand, ones);
    QK_UNROLL for (int i = 0; i < lane_rows; ++i) total_[i].sum += sums.at[i][0];
  }

  /// The power of two in which a size comes to 2^headroom or so.
  QK_DEVICE static float unit_for(float size) {
    const auto bits = detail::bit_cast<std::uint32_t>(__builtin_fmaxf(size, 0x1p-110F));
    return detail::bit_cast<float>((bits & detail::fp32_infinity) - (headroom << 23));
  }

  /// Each row counts in a unit of its own, so that neither a scale it gives little weight nor one
  /// it does not see costs it precision. Returns the decay in that unit.
  QK_DEVICE float scale_row(Scores& weights, int i, const Shape::KeyScales& scales, float decay) {
    QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
      weights(i, j) *= scales.v[Scores::first_column() + Scores::column_offset(j)];
    }
    const auto larger_size = [](float a, float b) {
      return __builtin_fmaxf(__builtin_fabsf(a), __builtin_fabsf(b));
    };
    largest_[i] = larger_size(largest_[i] * decay, reduce(weights, i, larger_size));
    const float old_unit = total_[i].unit;
    total_[i].unit = unit_for(largest_[i]);
    const float inverse = fast_reciprocal(total_[i].unit);
    QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) weights(i, j) *= inverse;
    return decay * inverse * old_unit;
  }

  bool has_fine_scales_;
  typename Shape::Total total_[lane_rows];
  float largest_[lane_rows]{};  ///< Of the weights times V's scales
};

}  // namespace quantkernels::gpu::portable::decode
