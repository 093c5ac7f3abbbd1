// The online softmax and its output for FP8.
#pragma once

#include "gpu/hopper/attention/shape.hpp"
#include "gpu/hopper/attention/softmax.hpp"

namespace quantkernels::gpu::hopper::attention {

inline constexpr std::uint32_t largest_e4m3_code = 0x7E;

/// An e4m3 code is eight times its value's log2, to within 4%, which is less than the format's own
/// step. So P's code is a rounded multiple of its exponent, with no exponential. The max becomes
/// 448, where the approximation takes its mean.
QK_DEVICE std::uint32_t two_wide_codes(const Exponents& exponents, int row, float low, float high) {
  // Subnormal fp16 numbers are integers in this unit, so that one conversion rounds and clamps two.
  constexpr float unit = 0x1p-24F;
  std::uint32_t halves = 0;
  asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;"
      : "=r"(halves)
      : "f"(exponents.of(low, row, 8 * unit, largest_e4m3_code * unit)),
        "f"(exponents.of(high, row, 8 * unit, largest_e4m3_code * unit)));
  return halves;
}

/// Returns the largest of the thread's codes, which is meaningless in a byte if it overflowed.
template <int keys>
QK_DEVICE std::uint32_t fill_with_codes(RegisterOperand<E4M3, keys>& probabilities,
                                        const Exponents& exponents, Accumulator<keys>& scores) {
  std::uint32_t largest[thread_rows]{};
  probabilities.fill([&](int row, int j) {
    const std::uint32_t even = two_wide_codes(exponents, row, scores(row, j), scores(row, j + 2));
    const std::uint32_t odd =
        two_wide_codes(exponents, row, scores(row, j + 1), scores(row, j + 3));
    largest[row] = __vimax3_u16x2(largest[row], even, odd);
    return even + odd * 256;  // NaN gives 0xFF, which is NaN.
  });
  const std::uint32_t both = __vmaxu2(largest[0], largest[1]);
  return max(both & 0xFFFFU, both >> 16U);
}

/// Hopper's FP8 accumulator keeps 14 bits, so each tile's PV is summed apart and added in fp32. A
/// tile's P is then free to follow its own max, which keeps a long tail behind one large logit.
template <class Shape>
class Fp8Softmax {
  /// The registers hold one part of a wide PV at a time. The last part also sums P.
  static constexpr int part_columns = Shape::value_size > 128 ? 64 : Shape::value_size;
  static constexpr int last_part = Shape::value_size / part_columns - 1;
  static constexpr int part_lane_columns = Accumulator<part_columns>::lane_columns;

 public:
  using Logits = Accumulator<Shape::keys>;
  using Probabilities = RegisterOperand<E4M3, Shape::keys>;
  using State = RunningState<Shape::value_size>;
  using PvProduct = Accumulator<part_columns + Shape::rows_of_ones>;

  struct TileState {
    Exponents exponents;
    float value_scale;
  };

  static constexpr float probability_at_max = E4M3::largest;

  QK_DEVICE explicit Fp8Softmax(bool wants_lse) : wants_lse_(wants_lse) {}

  QK_DEVICE TileState prepare(Logits& scores, TileScales scales) {
    return prepare(scores, scales, row_maxima(scores));
  }

  QK_DEVICE TileState prepare(Logits& scores, TileScales scales, PerRow max_scores) {
    Exponents exponents(max_scores, scales.score);
    // fp32 has the range to let the reference max lag, so the output is rarely rescaled.
    const PerRow lags = per_row([&](int row) { return exponents.max(row) - state_.max[row]; });
    const bool must_rescale = fmaxf(lags[0], lags[1]) > max_lag;
    const bool must_center = exponents.needs_centering();
    if (in_any_lane(must_rescale | must_center | wants_lse_)) [[unlikely]] {
      if (in_any_lane(must_center)) exponents.center(scores);
      if (in_any_lane(must_rescale)) {
        rescale(per_row(
            [&](int row) { return lags[row] > max_lag ? exponents.max(row) : state_.max[row]; }));
      }
      if (wants_lse_) add_exact_sums(exponents, scores);
    }
    return {exponents, scales.value};
  }

  QK_DEVICE Probabilities update(Logits& scores, const TileState& tile) {
    Probabilities probabilities;
    fill_with_codes(probabilities, tile.exponents, scores);
    gains_ = gains_of(tile.exponents);
    value_scale_ = tile.value_scale;
    return probabilities;
  }

  QK_DEVICE void start_pv(PvProduct& pv, Probabilities& probabilities,
                          const typename Shape::ValueTile& values) {
    const auto start = [&](auto& product, int part) {
      mma_async(product, probabilities, k_major(values, part * part_columns));
    };
    if constexpr (last_part == 0) {
      start(pv, 0);
    } else {
      // One part is added while the next is multiplied.
      Accumulator<part_columns> parts[2];
      start(parts[0], 0);
      QK_UNROLL for (int part = 0; part < last_part; ++part) {
        part + 1 < last_part ? start(parts[(part + 1) % 2], part + 1) : start(pv, last_part);
        mma_wait<1>(parts[part % 2]);
        add_part(parts[part % 2], part);
        state_.output.pin();
      }
    }
  }

  QK_DEVICE void finish_pv(PvProduct& pv) {
    mma_wait<0>(pv);
    add_part(pv, last_part);
    rounded_sums_ = per_row(
        [&](int row) { return fmaf(pv(row, part_lane_columns), gains_[row], rounded_sums_[row]); });
  }

  QK_DEVICE State& state() { return state_; }
  /// Its sum is that of the rounded P, so that a constant V comes back as it is.
  QK_DEVICE SoftmaxRow row(int i) const { return {state_.max[i], rounded_sums_[i]}; }
  QK_DEVICE float exact_sum(int i) const { return sum_over_quad(state_.sum[i]); }

 private:
  static constexpr float max_lag = 16;

  QK_DEVICE PerRow gains_of(const Exponents& exponents) const {
    return per_row([&](int row) { return fast_exp2(exponents.max(row) - state_.max[row]); });
  }

  QK_DEVICE void rescale(PerRow new_max) {
    const PerRow factors = state_.rescale(new_max);
    gains_ = gains_ * factors;
    rounded_sums_ = rounded_sums_ * factors;
  }

  /// Over a few keys, the rounded P is too coarse for LSE.
  QK_DEVICE void add_exact_sums(const Exponents& exponents, Logits& scores) {
    PerRow tile{};
    scores.for_each(
        [&](float score, int row, int) { tile[row] += fast_exp2(exponents.of(score, row)); });
    tile = tile * gains_of(exponents);
    state_.sum = per_row([&](int row) { return state_.sum[row] + tile[row]; });
  }

  template <int columns>
  QK_DEVICE void add_part(Accumulator<columns>& product, int part) {
    product.for_each([&](float value, int row, int j) {
      if (j >= part_lane_columns) return;
      float& output = state_.output(row, part * part_lane_columns + j);
      output = fmaf(value, gains_[row] * value_scale_, output);
    });
  }

  bool wants_lse_;
  State state_;
  PerRow rounded_sums_{};
  PerRow gains_{};  ///< Factors that bring the latest PV product to the reference max.
  float value_scale_ = 0;
};

}  // namespace quantkernels::gpu::hopper::attention
