// The warpgroup that feeds attention: one thread starts the copies, and three warps transpose FP8.
#pragma once

#include "hopper/attention_shape.hpp"
#include "hopper/transpose.hpp"

namespace quantkernels::hopper {

/// Key tiles go last first, the order in which the consumers take them.
template <class Shape>
QK_DEVICE void load_tiles(const AttentionParameters& parameters, AttentionShared<Shape>& shared) {
  const AttentionProblem& problem = parameters.problem;
  RingCursor query_ring(shared.query_ring);
  RingCursor key_ring(shared.key_ring);
  RingCursor value_ring(shared.arriving_value_ring());

  const auto load_queries = [&](const AttentionWork& work) {
    auto& tiles = shared.queries[query_ring.wait_until_empty()];
    Barrier& arrival = query_ring.fill();
    arrival.arrive_expecting(sizeof(tiles));
    QK_UNROLL
    for (int consumer = 0; consumer < Shape::consumers; ++consumer) {
      const int first_query = work.first_query + consumer * warpgroup_rows;
      tiles[consumer].load(parameters.q, {0, first_query, work.head, work.batch}, arrival);
    }
  };

  const auto load_keys = [&](const AttentionWork& work, int first_key) {
    TileScales scales{};
    if constexpr (Shape::has_block_scales) {
      scales = {problem.k_scales.at(work.batch, first_key, work.kv_head),
                problem.v_scales.at(work.batch, first_key, work.kv_head)};
    }
    const int slot = key_ring.wait_until_empty();
    Barrier& arrival = key_ring.fill();
    shared.keys[slot].load(parameters.k, {0, first_key, work.kv_head, work.batch}, arrival);
    if constexpr (Shape::has_block_scales) shared.scales[slot] = scales;
    arrival.arrive_expecting(Shape::KeyTile::bytes);
  };

  const auto load_values = [&](const AttentionWork& work, int first_key) {
    auto& tile = shared.arriving_values(value_ring.wait_until_empty());
    Barrier& arrival = value_ring.fill();
    tile.load(parameters.v, {0, first_key, work.kv_head, work.batch}, arrival);
    arrival.arrive_expecting(tile.bytes);
  };

  parameters.schedule.for_each<Shape>(problem, [&](const AttentionWork& work) {
    // Scores run one tile ahead of the values, so 16-bit values may lag. FP8 ones need the time.
    constexpr int lag = Shape::overlaps_products && !Shape::is_fp8 ? Shape::keys : 0;
    const int last_tile = (work.key_tiles - 1) * Shape::keys;
#pragma unroll 1
    for (int first_key = last_tile; first_key + lag >= 0; first_key -= Shape::keys) {
      if (first_key >= 0) load_keys(work, first_key);
      if (first_key == last_tile) load_queries(work);
      if (first_key + lag <= last_tile) load_values(work, first_key + lag);
    }
  });
}

template <class Shape>
QK_DEVICE void write_rows_of_ones(typename Shape::ValueTile& tile) {
  constexpr std::uint32_t four_ones = 0x38383838;
  auto* words =
      reinterpret_cast<std::uint32_t*>(tile.storage + tile.offset_of(Shape::head_size, 0));
  for (int word = lane_index(); word < Shape::rows_of_ones * Shape::keys / 4; word += warp_size) {
    words[word] = four_ones;
  }
}

template <class Shape>
QK_DEVICE void transpose_values(const AttentionParameters& parameters,
                                AttentionShared<Shape>& shared, int warp) {
  if (warp == 0) {
    for (auto& tile : shared.values) write_rows_of_ones<Shape>(tile);
  }
  RingCursor arrivals(shared.arrival_ring);
  RingCursor values(shared.value_ring);
  parameters.schedule.for_each<Shape>(parameters.problem, [&](const AttentionWork& work) {
#pragma unroll 1
    for (int tile = 0; tile < work.key_tiles; ++tile) {
      const auto& from = shared.arriving_values(arrivals.wait_until_filled());
      auto& to = shared.values[values.wait_until_empty()];
      transpose<Shape::transposing_warps>(to, from, warp);
      fence_async_proxy();
      arrivals.release();
      Barrier& transposed = values.fill();
      if (is_elected()) transposed.arrive();
    }
  });
}

template <class Shape>
QK_DEVICE void produce(const AttentionParameters& parameters, AttentionShared<Shape>& shared,
                       int warp) {
  if (warp == 0) {
    if (is_elected()) load_tiles(parameters, shared);
  } else if constexpr (Shape::is_fp8) {
    transpose_values(parameters, shared, warp - 1);
  }
}

}  // namespace quantkernels::hopper
