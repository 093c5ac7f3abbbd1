// The online softmax and its output for fp16 and bf16.
#pragma once

#include <algorithm>

#include "gpu/arch/convert.hpp"
#include "gpu/hopper/attention/shape.hpp"
#include "gpu/hopper/attention/softmax.hpp"

namespace quantkernels::gpu::hopper::attention {

/// PV accumulates in place, with P relative to a large logit of each row.
///
/// Finding a tile's max would take a quarter of the time. So P is computed from the reference max
/// that each row has, and computed again in the rare case that it comes out too large. That max
/// is a score, so a row's score scale must be the same in every tile.
template <class Shape>
class HalfSoftmax {
  using Value = typename Shape::Value;
  static constexpr bool is_fp16 = dtype_of<Value> == DType::fp16;
  /// P is raised by this power of two, so that fp16's range reaches a long tail.
  static constexpr int headroom = is_fp16 ? 7 : 0;
  /// Summing P after it is rounded cancels the error of a dominant key, which few rows do not
  /// average away. Only beside a wide PV is there time for it.
  static constexpr bool sums_rounded = !is_fp16 && Shape::value_size > 128;
  static constexpr int early_columns =
      Shape::overlaps_mmas ? std::clamp((Shape::spare_registers - 24) / 2, 0, 16) : 0;

 public:
  using Logits = Accumulator<Shape::keys>;
  using Probabilities = RegisterOperand<Value, Shape::keys>;
  using State = RunningState<Shape::value_size>;
  struct PvProduct {};

  struct TileState {
    TileScales scales;
    /// The part of P that spare registers hold while the last tile's is still being multiplied.
    float early[thread_rows][std::max(early_columns, 1)];
  };

  static constexpr float probability_at_max = 1 << headroom;

  QK_DEVICE explicit HalfSoftmax(bool /*wants_lse*/) {}

  QK_DEVICE TileState prepare(Logits& scores, TileScales scales) const {
    TileState tile{scales};
    scores.for_each([&](float score, int row, int j) {
      if (j < early_columns) tile.early[row][j] = probability(score, tile.scales.score, row);
    });
    return tile;
  }

  QK_DEVICE Probabilities update(Logits& scores, const TileState& tile) {
    if constexpr (Shape::widens_values) change_value_scale(tile.scales.value);
    Probabilities probabilities;
    PerRow sums{};
    if (has_max_) {
      sums = fill(probabilities, [&](int row, int j) {
        return j < early_columns ? tile.early[row][j]
                                 : probability(scores(row, j), tile.scales.score, row);
      });
    }
    if (!has_max_ || in_any_lane(overflows(sums[0]) | overflows(sums[1]))) [[unlikely]] {
      sums = fill_from_new_max(probabilities, scores, tile.scales.score, sums);
    }
    state_.sum = state_.sum + sums;
    return probabilities;
  }

  QK_DEVICE void start_pv(PvProduct& /*pv*/, Probabilities& probabilities,
                          const typename Shape::ValueTile& values, int first_column = 0) {
    mma_async<(Shape::has_widener ? 128 : 256)>(
        state_.output, probabilities, mn_major(values, first_column), /*accumulates=*/true);
  }

  QK_DEVICE void finish_pv(PvProduct& /*pv*/) { mma_wait<0>(state_.output); }

  /// In place of `update`, takes over the max and sum that another warpgroup has found.
  QK_DEVICE void follow(PerRow max, PerRow sum, float value_scale) {
    if constexpr (Shape::widens_values) change_value_scale(value_scale);
    has_max_ = true;
    if (in_any_lane(max[0] != state_.max[0] | max[1] != state_.max[1])) [[unlikely]]
      state_.rescale(max);
    state_.sum = sum;
  }

  /// Before the output is read or flushed.
  QK_DEVICE void apply_value_scale() {
    if constexpr (Shape::widens_values) scale_output(value_scale_);
  }

  QK_DEVICE State& state() { return state_; }
  QK_DEVICE SoftmaxRow row(int i) const { return {state_.max[i], sum_over_quad(state_.sum[i])}; }
  QK_DEVICE float exact_sum(int i) const { return row(i).sum / probability_at_max; }

 private:
  /// Of a thread's P in one tile. A logit that outweighs all others is worth a new max, at which
  /// its probability is exact.
  QK_DEVICE static bool overflows(float sum) { return !(sum <= (is_fp16 ? 0x1p15F : 0x1p12F)); }

  QK_DEVICE void scale_output(float factor) {
    state_.output.for_each([&](float& value, int, int) { value *= factor; });
  }

  /// The output is in units of the latest tile's V scale. Only powers of two follow each other.
  QK_DEVICE void change_value_scale(float scale) {
    if (in_any_lane(has_max_ && __float_as_uint(scale) != __float_as_uint(value_scale_)))
        [[unlikely]] {
      scale_output(value_scale_ * fast_reciprocal(scale));
    }
    value_scale_ = scale;
  }

  QK_DEVICE float probability(float score, PerRow scale, int row) const {
    return fast_exp2(fmaf(score, scale[row], offsets_[row]));
  }

  /// Returns the tile's sums. Added one by one, small terms would round away in the running sum.
  template <class Probability>
  QK_DEVICE static PerRow fill(Probabilities& probabilities, Probability probability_at) {
    PerRow sums{};
    probabilities.fill([&](int row, int j) {
      float first = probability_at(row, j);
      float second = probability_at(row, j + 1);
      const std::uint32_t word = pack<Value>(first, second);
      if constexpr (sums_rounded) {
        first = __uint_as_float(word << 16U);
        second = __uint_as_float(word & 0xFFFF0000U);
      }
      sums[row] = j == 0 ? first + second : sums[row] + (first + second);
      return word;
    });
    return sums;
  }

  /// Only the rows that overflowed move, so that no row's bits depend on its neighbours.
  QK_DEVICE PerRow fill_from_new_max(Probabilities& probabilities, Logits& scores, PerRow scale,
                                     PerRow old_sums) {
    const PerRow tile_max = row_maxima(scores);
    max_scores_ = per_row([&](int row) {
      const bool moves = !has_max_ || in_any_lane_of_quad(overflows(old_sums[row]));
      return moves ? fmaxf(max_scores_[row], tile_max[row]) : max_scores_[row];
    });
    Exponents exponents(max_scores_, scale);
    const PerRow max = per_row([&](int row) { return exponents.max(row); });
    if (has_max_) state_.rescale(max);
    state_.max = max;
    has_max_ = true;

    if (in_any_lane(exponents.needs_centering())) [[unlikely]]
      exponents.center(scores);
    offsets_ = per_row([&](int row) { return exponents.offset(row) + headroom; });
    const PerRow sums = fill(
        probabilities, [&](int row, int j) { return probability(scores(row, j), scale, row); });
    // A row that needs centring overflows on purpose, and so comes here with every tile.
    offsets_ = per_row([&](int row) { return exponents.is_far(row) ? INFINITY : offsets_[row]; });
    return sums;
  }

  State state_;
  PerRow max_scores_{-INFINITY, -INFINITY};
  PerRow offsets_{};
  bool has_max_ = false;
  float value_scale_ = 1;
};

}  // namespace quantkernels::gpu::hopper::attention
