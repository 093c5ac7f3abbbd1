// The warp that fetches attention's values, and the two that transpose FP8 ones.
#pragma once

#include "gpu/hopper/attention/copies.hpp"
#include "gpu/hopper/wgmma/transpose.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A probability of 0 does not hide a NaN, so values that are not live are cleared on arrival.
template <class Shape>
QK_DEVICE void load_values(const Parameters& parameters, SharedStorage<Shape>& shared) {
  const AttentionProblem& problem = parameters.problem;
  Cursor arrivals(shared.arrival_pipeline);
  std::uint32_t ragged_parity = 0;
  shared.queue.for_each([&](const Work& work, int key_tiles) {
    TileCopies<Shape::keys> copies(parameters, work);
    // What lies past the tensor arrives as 0.
    const bool ends_tensor =
        !problem.is_paged() && work.sequence.key_offset + work.live_keys.end == problem.key_tokens;
    const int live_begin = uniform(work.live_keys.begin - work.first_key);
    const int live_end =
        uniform(ends_tensor ? unbounded_window : work.live_keys.end - work.first_key);
#pragma unroll 1
    for (int first = (key_tiles - 1) * Shape::keys; first >= 0; first -= Shape::keys) {
      const bool is_ragged = live_begin > first || live_end < first + Shape::keys;
      auto& tile = shared.arriving[arrivals.wait_until_empty()];
      Barrier& full = arrivals.fill();
      Barrier& arrival = is_ragged ? shared.ragged_arrival : full;
      arrival.arrive_as_warp(tile.bytes);
      copies.start_next(tile, parameters.v, arrival);
      if (!is_ragged) continue;

      arrival.wait(ragged_parity);
      ragged_parity ^= 1U;
      tile.clear_rows(0, clamped(live_begin - first, 0, Shape::keys));
      tile.clear_rows(clamped(live_end - first, 0, Shape::keys), Shape::keys);
      fence_async_proxy();
      full.arrive_as_warp();
    }
  });
}

template <class Shape>
QK_DEVICE void write_rows_of_ones(typename Shape::ValueTile& tile) {
  constexpr std::uint32_t four_ones = 0x38383838;
  auto* words =
      reinterpret_cast<std::uint32_t*>(tile.storage + tile.offset_of(Shape::value_size, 0));
  for (int word = lane_index(); word < Shape::rows_of_ones * Shape::keys / 4; word += warp_size) {
    words[word] = four_ones;
  }
}

template <class Shape>
QK_DEVICE void transpose_values(SharedStorage<Shape>& shared, int warp) {
  if (warp == 0) {
    for (auto& tile : shared.transposed) write_rows_of_ones<Shape>(tile);
  }
  Cursor arrivals(shared.arrival_pipeline);
  Cursor values(shared.transposed_pipeline);
  shared.queue.for_each([&](const Work& /*work*/, int key_tiles) {
#pragma unroll 1
    for (int tile = 0; tile < key_tiles; ++tile) {
      const auto& from = shared.arriving[arrivals.wait_until_full()];
      auto& to = shared.transposed[values.wait_until_empty()];
      transpose<Shape::Transposers::warps, Shape::value_size>(to, from, warp);
      fence_async_proxy();
      arrivals.release();
      values.fill().arrive_as_warp();
    }
  });
}

}  // namespace quantkernels::gpu::hopper::attention
