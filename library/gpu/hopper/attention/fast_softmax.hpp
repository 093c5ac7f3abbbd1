// The online softmax and its output for FP8 under fast_accumulate.
#pragma once

#include "gpu/hopper/attention/fp8_softmax.hpp"

namespace quantkernels::gpu::hopper::attention {

/// PV accumulates in place, where it keeps 14 bits, in units of the latest tile's V scale.
template <class Shape>
class FastSoftmax {
  static constexpr int value_lane_columns = Accumulator<Shape::value_size>::lane_columns;

 public:
  using Logits = Accumulator<Shape::keys>;
  using Probabilities = RegisterOperand<E4M3, Shape::keys>;
  using State = RunningState<Shape::value_size + Shape::rows_of_ones>;
  using TileState = TileScales;
  struct PvProduct {};

  static constexpr float probability_at_max = E4M3::largest;

  QK_DEVICE explicit FastSoftmax(bool /*wants_lse*/) {}

  QK_DEVICE static TileState prepare(Logits& /*scores*/, TileScales scales) { return scales; }

  /// The rows keep their reference max, and no new one is sought, until P comes out too large.
  QK_DEVICE Probabilities update(Logits& scores, const TileState& scales) {
    if (in_any_lane(scales.value != value_scale_)) {
      const float ratio = __fdividef(value_scale_, scales.value);
      scale_output({ratio, ratio});
      value_scale_ = scales.value;
    }
    Probabilities probabilities;
    const auto fill = [&] {
      return fill_with_codes(probabilities, Exponents::from_max(state_.max, scales.score), scores);
    };
    // A row that would move always reaches the largest code, so its neighbours have no say in that.
    if (!has_max_ || in_any_lane(fill() >= largest_e4m3_code)) [[unlikely]] {
      rescale(row_maxima(scores), scales.score);
      fill();
    }
    return probabilities;
  }

  QK_DEVICE void start_pv(PvProduct& /*pv*/, Probabilities& probabilities,
                          const typename Shape::ValueTile& values) {
    mma_async(state_.output, probabilities, k_major(values), /*accumulates=*/true);
  }

  QK_DEVICE void finish_pv(PvProduct& /*pv*/) {
    mma_wait<0>(state_.output);
    // The last columns sum P. Being all positive, those would lose the most.
    state_.sum =
        per_row([&](int row) { return state_.sum[row] + state_.output(row, value_lane_columns); });
    state_.output.for_each([](float& value, int, int j) {
      if (j >= value_lane_columns) value *= 0;  // A plain 0 makes the assembler serialise the MMAs.
    });
  }

  /// Before the output is read or flushed.
  QK_DEVICE void apply_value_scale() { scale_output({value_scale_, value_scale_}); }

  QK_DEVICE State& state() { return state_; }
  QK_DEVICE SoftmaxRow row(int i) const { return {state_.max[i], state_.sum[i]}; }
  QK_DEVICE float exact_sum(int i) const { return state_.sum[i] / probability_at_max; }

 private:
  /// The reference max is set this far above a row's true one, so that it rarely moves again.
  static constexpr float max_margin = 3;

  QK_DEVICE void scale_output(PerRow factors) {
    state_.output.for_each([&](float& value, int row, int j) {
      if (j < value_lane_columns) value *= factors[row];
    });
  }

  QK_DEVICE void rescale(PerRow max_scores, PerRow scale) {
    const PerRow max = per_row([&](int row) {
      const float logit = max_scores[row] * scale[row];
      return logit > state_.max[row] ? logit + max_margin : state_.max[row];
    });
    const PerRow factors = per_row([&](int row) { return fast_exp2(state_.max[row] - max[row]); });
    scale_output(factors);
    state_.sum = state_.sum * factors;
    state_.max = max;
    has_max_ = true;
  }

  State state_;
  bool has_max_ = false;
  float value_scale_ = 1;
};

}  // namespace quantkernels::gpu::hopper::attention
