// Attention's running sums for fp16 and bf16.
#pragma once

#include <algorithm>

#include "gpu/arch/convert.hpp"
#include "gpu/hopper/attention/shape.hpp"
#include "gpu/hopper/attention/softmax.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Products add straight into the sums, with weights relative to a large logit of each row.
///
/// Finding a tile's maximum would take a quarter of the time. So its weights are taken at the
/// levels that the rows have, and taken again in the rare case that they come out too large.
template <class Shape>
class HalfSums {
 public:
  using Input = typename Shape::Input;
  using Scores = Accumulator<Shape::keys>;
  using Weights = RegisterOperand<Input, Shape::keys>;
  using Rows = RowSums<Shape::value_size>;
  struct Product {};

  /// Octaves by which weights are raised, so that fp16's range reaches a long tail.
  static constexpr int lift = dtype_of<Input> == DType::fp16 ? 7 : 0;
  /// What the denominators count for a logit at the row's level.
  static constexpr float unit_weight = 1 << lift;
  /// Of a thread's weights in one tile. A logit that outweighs all others is worth a new level, at
  /// which its weight is exact.
  static constexpr float largest_total = dtype_of<Input> == DType::fp16 ? 0x1p15F : 0x1p12F;

  static constexpr int early_items =
      Shape::overlaps_products ? std::clamp((Shape::spare_registers - 24) / 2, 0, 16) : 0;

  struct Prepared {
    float scale;
    /// What spare registers take while the last tile's weights are still being multiplied.
    float early_weights[thread_rows][std::max(early_items, 1)];
  };

  QK_DEVICE explicit HalfSums(bool /*wants_lse*/) {}

  QK_DEVICE Prepared prepare(Scores& scores, float scale) const {
    Prepared prepared{scale};
    scores.for_each([&](float score, int row, int item) {
      if (item < early_items) prepared.early_weights[row][item] = weight_of(score, scale, row);
    });
    return prepared;
  }

  QK_DEVICE void weigh(const Prepared& prepared, Scores& scores, Weights& weights,
                       float /*value_scale*/) {
    PerRow totals{};
    if (has_levels_) {
      totals = fill(weights, [&](int row, int item) {
        return item < early_items ? prepared.early_weights[row][item]
                                  : weight_of(scores.at(row, item), prepared.scale, row);
      });
    }
    if (!has_levels_ || in_any_lane(overflows(totals[0]) | overflows(totals[1]))) [[unlikely]] {
      totals = weigh_at_new_levels(scores, prepared.scale, weights, totals);
    }
    sums_.weights = per_row([&](int row) { return sums_.weights[row] + totals[row]; });
  }

  QK_DEVICE void start_adding(Product& /*product*/, Weights& weights,
                              const typename Shape::ValueTile& values) {
    start_adding_product(sums_.values, weights, values);
  }

  QK_DEVICE void finish_adding(Product& /*product*/) { finish_product<0>(sums_.values); }

  QK_DEVICE void settle() {}
  QK_DEVICE Rows& rows() { return sums_; }
  QK_DEVICE PerRow denominators() const { return sums_.total_weights(); }
  QK_DEVICE PerRow log_sum_exp() const {
    const PerRow lifted = sums_.log_sum_exp();
    return per_row([&](int row) { return lifted[row] - lift; });
  }

 private:
  QK_DEVICE static bool overflows(float total) { return !(total <= largest_total); }

  QK_DEVICE float weight_of(float score, float scale, int row) const {
    return fast_exp2(fmaf(score, scale, offsets_[row]));
  }

  /// Returns the tile's totals. Added one by one, small weights would round away in a large sum.
  template <class Weight>
  QK_DEVICE static PerRow fill(Weights& weights, Weight weight) {
    PerRow totals{};
    weights.fill([&](int row, int item) {
      const float first = weight(row, item);
      const float second = weight(row, item + 1);
      totals[row] = item == 0 ? first + second : totals[row] + first + second;
      return pack<Input>(first, second);
    });
    return totals;
  }

  /// Only the rows that overflowed move, so that no row's bits depend on its neighbours.
  QK_DEVICE PerRow weigh_at_new_levels(Scores& scores, float scale, Weights& weights,
                                       PerRow old_totals) {
    const PerRow maxima = row_maxima(scores);
    tops_ = per_row([&](int row) {
      const bool moves = !has_levels_ || in_any_lane_of_quad(overflows(old_totals[row]));
      return moves ? fmaxf(tops_[row], maxima[row]) : tops_[row];
    });
    Exponents exponents(tops_, scale);
    const PerRow levels = per_row([&](int row) { return exponents.level(row); });
    if (has_levels_) sums_.raise_levels(levels);
    sums_.levels = levels;
    has_levels_ = true;

    if (in_any_lane(exponents.needs_centering())) [[unlikely]]
      exponents.center(scores);
    offsets_ = per_row([&](int row) { return exponents.offset(row) + lift; });
    const PerRow totals = fill(
        weights, [&](int row, int item) { return weight_of(scores.at(row, item), scale, row); });
    // A row that needs centring overflows on purpose, and so comes here with every tile.
    offsets_ = per_row([&](int row) { return exponents.is_far(row) ? INFINITY : offsets_[row]; });
    return totals;
  }

  Rows sums_;
  PerRow tops_{-INFINITY, -INFINITY};
  PerRow offsets_{};
  bool has_levels_ = false;
};

}  // namespace quantkernels::gpu::hopper::attention
