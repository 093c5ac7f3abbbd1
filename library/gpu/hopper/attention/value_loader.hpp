// The warp that fetches attention's values, and the two that transpose FP8 ones.
#pragma once

#include "gpu/hopper/attention/copies.hpp"
#include "gpu/hopper/wgmma/transpose.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A probability of 0 does not hide a NaN, so values that are not live are cleared on arrival.
template <class Tile, int stages>
class ValueLoader {
 public:
  QK_DEVICE ValueLoader(const CacheParameters& parameters, const CUtensorMap& map,
                        Tile (&tiles)[stages], StageBarriers<stages>& pipeline,
                        Barrier& ragged_arrival)
      : parameters_(parameters),
        map_(map),
        tiles_(tiles),
        cursor_(pipeline),
        ragged_arrival_(ragged_arrival) {}

  template <bool is_streamed>
  QK_DEVICE void load(const Work& work, int key_tiles) {
    constexpr int keys = Tile::rows;
    const AttentionProblem& problem = parameters_.problem;
    TileCopies<keys, is_streamed> copies(parameters_, work);
    // What lies past the tensor arrives as 0.
    const bool ends_tensor =
        !problem.is_paged() && work.sequence.key_offset + work.live_keys.end == problem.key_tokens;
    const int live_begin = uniform(work.live_keys.begin - work.first_key);
    const int live_end =
        uniform(ends_tensor ? unbounded_window : work.live_keys.end - work.first_key);
#pragma unroll 1
    for (int first = (key_tiles - 1) * keys; first >= 0; first -= keys) {
      const bool is_ragged = live_begin > first || live_end < first + keys;
      Tile& tile = tiles_[cursor_.wait_until_empty()];
      Barrier& full = cursor_.fill();
      Barrier& arrival = is_ragged ? ragged_arrival_ : full;
      arrival.arrive_as_warp(Tile::bytes);
      copies.start_next(tile, map_, arrival);
      if (!is_ragged) continue;

      arrival.wait(ragged_parity_);
      ragged_parity_ ^= 1U;
      tile.clear_rows(0, clamped(live_begin - first, 0, keys));
      tile.clear_rows(clamped(live_end - first, 0, keys), keys);
      fence_async_proxy();
      full.arrive_as_warp();
    }
  }

 private:
  const CacheParameters& parameters_;
  const CUtensorMap& map_;
  Tile (&tiles_)[stages];
  Cursor<stages> cursor_;
  Barrier& ragged_arrival_;
  std::uint32_t ragged_parity_ = 0;
};

template <class Shape>
QK_DEVICE void load_values(const CacheParameters& parameters, SharedStorage<Shape>& shared) {
  const auto load_into = [&](auto& tiles, auto& pipeline) {
    ValueLoader loader(parameters, parameters.v, tiles, pipeline, shared.ragged_arrival);
    shared.queue.for_each([&](const Work& work, int key_tiles) {
      loader.template load<Shape::is_packed>(work, key_tiles);
    });
  };
  if constexpr (Shape::widens_values) {
    Cursor arrivals(shared.value_arrivals);
    shared.queue.for_each([&](const Work& work, int /*key_tiles*/) {
      copy_tiles(parameters, parameters.v, work, shared.arriving_values, arrivals);
    });
  } else if constexpr (Shape::is_fp8) {
    load_into(shared.arriving_values, shared.value_arrivals);
  } else {
    load_into(shared.values, shared.value_pipeline);
  }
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
    for (auto& tile : shared.values) write_rows_of_ones<Shape>(tile);
  }
  Cursor arrivals(shared.value_arrivals);
  Cursor values(shared.value_pipeline);
  shared.queue.for_each([&](const Work& /*work*/, int key_tiles) {
#pragma unroll 1
    for (int tile = 0; tile < key_tiles; ++tile) {
      const auto& from = shared.arriving_values[arrivals.wait_until_full()];
      auto& to = shared.values[values.wait_until_empty()];
      transpose<Shape::Converters::warps, Shape::value_size>(to, from, warp);
      fence_async_proxy();
      arrivals.release();
      values.fill().arrive_as_warp();
    }
  });
}

}  // namespace quantkernels::gpu::hopper::attention
