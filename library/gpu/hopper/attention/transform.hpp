// Turns a tile's scores into logits, as far as the softmax cannot do that for free.
#pragma once

#include "gpu/hopper/attention/query_rows.hpp"
#include "gpu/hopper/attention/shared.hpp"

namespace quantkernels::gpu::hopper::attention {

QK_DEVICE bool is_too_small(float scale) { return !(scale >= TileMetadata::least_scale); }

/// Applies the score modifiers, and unless the tile `is_ordinary` the mask. Returns the scales that
/// are left to apply. Only a soft cap needs the `means`.
template <class Shape, bool has_modifiers>
QK_DEVICE PerRow transform_scores(Accumulator<Shape::keys>& scores,
                                  const QueryRows<Shape::is_packed>& rows, int tile, PerRow scales,
                                  PerRow means, bool is_ordinary) {
  constexpr bool has_any_scale = Shape::is_fp8 || Shape::is_packed;
  constexpr int bias_parts =
      Shape::has_widener || (Shape::is_fp8 && Shape::value_size > 128) ? 4 : 1;
  const auto logit_transform = [&] {
    return LogitTransform(rows.problem, rows.work.sequence,
                          rows.work.first_key + tile * Shape::keys, rows);
  };
  if constexpr (has_modifiers) {
    scores.for_each(
        [&](float& score, int row, int) { score = fmaf(score, scales[row], means[row]); });
    scales = {1, 1};
    logit_transform().template modify<Modifiers::usual, bias_parts>(scores);
  }
  if (!is_ordinary) [[unlikely]] {
    if (has_any_scale && in_any_lane(is_too_small(scales[0]) | is_too_small(scales[1]))) {
      const PerRow factors =
          per_row([&](int row) { return is_too_small(scales[row]) ? scales[row] : 1; });
      scores.for_each([&](float& score, int row, int) { score *= factors[row]; });
      scales = per_row([&](int row) { return is_too_small(scales[row]) ? 1 : scales[row]; });
    }
    logit_transform().template mask<Shape::takes_chunks>(scores);
  }
  return scales;
}

}  // namespace quantkernels::gpu::hopper::attention
