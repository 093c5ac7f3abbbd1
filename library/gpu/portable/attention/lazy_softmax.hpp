// The ping-pong's softmax, which takes the fewest VALU instructions:
//
// - One FMA scales a score and subtracts the max.
// - P is relative to the tile's own max, so the running max only sets the tile's gain. It
//   overshoots, and so seldom grows and rescales the output.
//
// A rare branch is taken by the whole wave, but changes only the rows that need it. So a row's bits
// do not depend on its neighbours, as `batch_invariant` requires.
#pragma once

#include <limits>

#include "gpu/arch/cdna.hpp"
#include "gpu/portable/attention/logits.hpp"
#include "gpu/portable/attention/output.hpp"

namespace quantkernels::gpu::portable::attention {

template <class Shape>
class LazySoftmax {
  using State = Softmax<Shape>;
  using Logits = Shape::Logits;
  using Operand = ProbabilityOperand<Shape>;
  static constexpr int rows = Logits::lane_rows;
  static constexpr int headroom = State::headroom;

 public:
  /// The whole block calls this. A barrier must follow before the first tile.
  QK_DEVICE LazySoftmax(State& state, Output<Shape>& output, Shape::Shared& shared,
                        const Parameters& parameters, const QueryTile& tile)
      : state_(state),
        output_(output),
        shared_(shared),
        parameters_(parameters),
        logits_(shared, parameters.problem, tile),
        unmasked_{wave_uniform(tile.unmasked_keys.begin), wave_uniform(tile.unmasked_keys.end)} {}

  QK_DEVICE State::Probabilities update(const Logits& scores, int first_key,
                                        const TileScales& key_scales,
                                        const TileScales& value_scales) {
    Tile tile{scores, {}, {}, {}};
    scale_and_mask(tile, first_key, key_scales);
    find_max(tile);
    if (!holds_in_wave<rows>([&](int i) { return tile.max[i] <= state_.max_[i]; })) [[unlikely]] {
      overshoot(tile);
    }
    typename State::Rescaling rescaling;
    Logits& p = tile.scores;
    QK_UNROLL for (int i = 0; i < rows; ++i) {
      rescaling.decay[i] = 1;
      rescaling.gain[i] = fast_exp2(tile.max[i] - state_.max_[i]);
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; j += 2) {
        packed_fma(p(i, j), p(i, j + 1), tile.factor[i], tile.addend[i]);
      }
    }
    for_each_logit(p, [](float& logit, int, int) { logit = fast_exp2(logit); });

    Operand operand(p);
    if (state_.needs_exact_sums()) [[unlikely]]
      add_to_exact_sums(p, rescaling.gain);
    state_.add_to_sums(operand, rescaling);
    if constexpr (Shape::has_value_scales) {
      const float scale = value_scales.vary ? 1.0F : value_scales.first * State::unit;
      QK_UNROLL for (float& gain : rescaling.gain) gain *= scale;
      if (value_scales.vary) [[unlikely]] {
        State::fold_scales(p, value_scales.of_keys, rescaling);
        operand = Operand(p);
      }
    }
    return {operand, rescaling};
  }

 private:
  /// A row's P is 2^(score × factor + addend), in units of 2^max.
  struct Tile {
    Logits scores;
    float factor[rows];
    float addend[rows];
    float max[rows];
  };

  /// A factor is left for the FMA unless modifiers need it first, or it would not keep the scores'
  /// order and a masked row's max very low.
  QK_DEVICE void scale_and_mask(Tile& tile, int first_key, const TileScales& key_scales) const {
    const bool is_modified = (Shape::has_scales && key_scales.vary) | parameters_.changes_logits;
    const float least = is_modified ? std::numeric_limits<float>::infinity() : 0x1p-60F;
    const auto factor = [&](int i) { return logits_.factor(i, key_scales); };
    const auto is_left = [&](int i) { return factor(i) > least; };
    QK_UNROLL for (int i = 0; i < rows; ++i) tile.factor[i] = is_left(i) ? factor(i) : 1.0F;
    // Were this as rare as [[unlikely]] says, the modifiers' loops would become calls, and spill.
    if (__builtin_expect_with_probability(!holds_in_wave<rows>(is_left), true, 0.05)) {
      for_each_logit(tile.scores,
                     [&](float& score, int i, int) { score *= is_left(i) ? 1.0F : factor(i); });
      logits_.modify(tile.scores, shared_, parameters_, first_key, key_scales);
    }
    if (logits_.is_masked(first_key, unmasked_)) [[unlikely]] {
      logits_.mask(tile.scores, shared_, parameters_, first_key);
    }
  }

  /// The FMA leaves the max's rounding error in the exponent. A huge one would overflow P, so there
  /// the max score is subtracted first.
  QK_DEVICE static void find_max(Tile& tile) {
    float max_score[rows];
    QK_UNROLL for (int i = 0; i < rows; ++i) {
      float own = lowest_float;
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
        own = State::larger(own, tile.scores(i, j));
      }
      // Four lanes hold a row, and these shuffles do not wait for each other.
      max_score[i] = own;
      QK_UNROLL for (int mask = 16; mask < 64; mask += 16) {
        max_score[i] = State::larger(max_score[i], shuffle_xor(own, mask));
      }
      tile.max[i] = __builtin_fmaf(max_score[i], tile.factor[i], -headroom);
    }
    const auto is_modest = [&](int i) { return __builtin_fabsf(tile.max[i]) < 0x1p20F; };
    QK_UNROLL for (int i = 0; i < rows; ++i) tile.addend[i] =
        is_modest(i) ? -tile.max[i] : headroom;
    if (!holds_in_wave<rows>(is_modest)) [[unlikely]] {
      for_each_logit(tile.scores, [&](float& score, int i, int) {
        score -= is_modest(i) ? 0.0F : max_score[i];
      });
    }
  }

  QK_DEVICE void overshoot(const Tile& tile) {
    constexpr float margin = 4;
    float decay[rows];
    QK_UNROLL for (int i = 0; i < rows; ++i) {
      const float raised = tile.max[i] + margin;
      const float max = tile.max[i] > state_.max_[i] ? raised : state_.max_[i];
      decay[i] = fast_exp2(state_.max_[i] - max);
      state_.max_[i] = max;
      state_.sum_[i] *= decay[i];
      state_.exact_sum_[i] *= decay[i];
    }
    output_.scale_rows(decay);
  }

  /// Left to itself, the compiler pairs the rows, which interleaves their registers and spills.
  QK_DEVICE void add_to_exact_sums(const Logits& p, const float (&gain)[rows]) {
    QK_UNROLL for (int i = 0; i < rows; ++i) {
      FloatPair sums{};
      QK_UNROLL for (int j = 0; j < Logits::lane_columns; j += 2) {
        sums += FloatPair{p(i, j), p(i, j + 1)};
      }
      float& sum = state_.exact_sum_[i];
      sum = kept_scalar(sum + kept_scalar(sums[0] + sums[1]) * gain[i]);
    }
  }

  State& state_;
  Output<Shape>& output_;
  Shape::Shared& shared_;
  const Parameters& parameters_;
  WaveLogits<Shape> logits_;
  KeyRange unmasked_;
};

}  // namespace quantkernels::gpu::portable::attention
