// The main loop in which all waves keep step.
#pragma once

#include "gpu/portable/attention/key_copies.hpp"
#include "gpu/portable/attention/logits.hpp"
#include "gpu/portable/attention/output.hpp"
#include "gpu/portable/attention/slices.hpp"

namespace quantkernels::gpu::portable::attention {

/// Over the tiles of keys that are not fully masked. There must be one.
template <class Shape>
QK_DEVICE void attend(Softmax<Shape>& softmax, Output<Shape>& output,
                      typename Shape::Shared& shared, const Parameters& parameters,
                      const QueryTile& tile) {
  const AttentionProblem& problem = parameters.problem;
  int step = static_cast<unsigned>(tile.keys.begin) / Shape::keys;
  KeyWalk<Shape::keys, Shape::has_scales, Shape::threads> walk(problem, tile, step);
#pragma unroll 1
  for (int ahead = 0; ahead < 2; ++ahead) {
    walk.advance(shared.table, problem, shared.tile, step + ahead);
  }
  const WaveLogits<Shape> logits(shared, problem, tile);
  const WaveQueries<Shape> queries(shared, problem, parameters.q, tile);

  // With one stage, V loads while K is in use, and the next K while V is. With two, V too is a
  // tile ahead, and one barrier is enough.
  constexpr int values_ahead = Shape::stages - 1;
  auto keys = start_keys<Shape>(shared, parameters.k, step);
  if constexpr (values_ahead > 0) start_values<Shape>(shared, parameters.v, step).finish();

  do {
    if constexpr (Shape::drops) {
      shared.mask_of(step).template draw<Shape::threads>(
          problem.dropout, shared.tile.sequence.index, step * Shape::keys,
          [&](int row) { return shared.tile.row(row); });
    }
    keys.finish();
    block_barrier();
    walk.advance(shared.table, problem, shared.tile, step + 2);
    const auto values = start_values<Shape>(shared, parameters.v, step + values_ahead);
    const auto scores = queries.times(shared, key_slices<Shape>(shared.keys_of(step)));
    // clang would move gfx11's MMAs past the copy's branches, away from their operands' reads.
    if constexpr (!Shape::has_bulky_operands) values.finish();
    const auto& scales = shared.table.of(step);
    auto tile_logits = logits.of(scores, shared, parameters, step * Shape::keys,
                                 {scales.k_scales, scales.k_scales[0], parameters.k_scales_vary});
    if constexpr (Shape::has_bulky_operands) values.finish();

    if constexpr (values_ahead == 0) block_barrier();
    keys = start_keys<Shape>(shared, parameters.k, step + 1);
    const auto p = [&]() QK_INLINED {
      if constexpr (Shape::drops) {
        return softmax.update_and_drop(tile_logits, shared.mask_of(step));
      } else {
        return softmax.update(tile_logits,
                              {scales.v_scales, scales.v_scales[0], parameters.v_scales_vary});
      }
    }();
    output.add(p, value_slices<Shape>(shared.values_of(step)), problem.value_size);
  } while (++step * Shape::keys < shared.tile.keys.end);
  if constexpr (has_async_copy) wait_for_async_copies();
}

}  // namespace quantkernels::gpu::portable::attention
