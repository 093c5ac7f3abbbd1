// The three warps that transpose attention's FP8 values.
#pragma once

#include "hopper/attention_shape.hpp"
#include "hopper/transpose.hpp"

namespace quantkernels::hopper {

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
QK_DEVICE void transpose_values(AttentionShared<Shape>& shared, int warp) {
  if (warp == 0) {
    for (auto& tile : shared.transposed) write_rows_of_ones<Shape>(tile);
  }
  RingCursor arrivals(shared.arrival_ring);
  RingCursor values(shared.transposed_ring);
  shared.for_each_work([&](const AttentionWork& /*work*/, int key_tiles) {
#pragma unroll 1
    for (int tile = 0; tile < key_tiles; ++tile) {
      const auto& from = shared.arriving[arrivals.wait_until_filled()];
      auto& to = shared.transposed[values.wait_until_empty()];
      transpose<Shape::transposing_warps, Shape::value_size>(to, from, warp);
      fence_async_proxy();
      arrivals.release();
      Barrier& transposed = values.fill();
      if (is_elected()) transposed.arrive();
    }
  });
}

}  // namespace quantkernels::hopper
