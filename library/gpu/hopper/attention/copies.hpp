// Copying a work's tiles of K or V, last first, wherever their pages lie.
#pragma once

#include "gpu/hopper/attention/shared.hpp"

namespace quantkernels::gpu::hopper::attention {

QK_DEVICE bool has_live_key(const Work& work, int first_key, int keys) {
  return max(first_key, work.live_keys.begin) < min(first_key + keys, work.live_keys.end);
}

template <class Shape>
QK_DEVICE bool holds_tile(KeyRange keys, int first_key) {
  return first_key >= keys.begin && first_key + Shape::keys <= keys.end;
}

/// A warp has time for few instructions per tile, so it finds the places of 32 copies at once, one
/// in each lane. A KV cache that `is_streamed` leaves L2 first, and so does not push out the
/// kernel's code and the partial results.
template <int tile_keys, bool is_streamed>
class TileCopies {
 public:
  QK_DEVICE TileCopies(const CacheParameters& parameters, const Work& work)
      : parameters_(parameters), work_(work) {
    const int end = work.first_key + work.key_tiles * tile_keys;
    look_up(end - (lane_index() + 1) * parameters.keys_per_copy);
  }

  template <class Tile>
  QK_DEVICE void start_next(Tile& tile, const CUtensorMap& map, Barrier& arrival) {
    const int kv_head = work_.kv_head;
#pragma unroll 1
    for (int left = parameters_.copies_per_tile; left > 0;) {
      const int count = min(left, warp_size - next_lane_);
      if (static_cast<unsigned>(lane_index() - next_lane_) < static_cast<unsigned>(count)) {
        const int row = static_cast<int>(key_ % unsigned{tile_keys});
        tma_load<is_streamed>(tile, map, {0, place_.token, kv_head, place_.batch}, arrival, row);
      }
      __syncwarp();
      left -= count;
      next_lane_ = (next_lane_ + count) % warp_size;
      if (next_lane_ == 0) look_up(key_ - warp_size * parameters_.keys_per_copy);
    }
  }

 private:
  QK_DEVICE void look_up(int key) {
    const AttentionProblem& problem = parameters_.problem;
    key_ = key;
    // Page −1 lies outside the tensor, and arrives as zeros.
    place_ = has_live_key(work_, key, parameters_.keys_per_copy)
                 ? problem.place_of(work_.sequence, key)
                 : KeyPlace{-1, 0};
    if (problem.cu_seqlens_k.is_present()) place_.batch = min(place_.batch, 0);
  }

  const CacheParameters& parameters_;
  const Work& work_;
  int next_lane_ = 0;
  int key_;
  KeyPlace place_;
};

/// By a whole warp, for tiles that need no more than copying.
template <class Tile, int stages>
QK_DEVICE void copy_tiles(const CacheParameters& parameters, const CUtensorMap& map,
                          const Work& work, Tile (&tiles)[stages], Cursor<stages>& cursor) {
  TileCopies<Tile::rows, true> copies(parameters, work);
#pragma unroll 1
  for (int left = uniform(work.key_tiles); left > 0; --left) {
    Tile& tile = tiles[cursor.wait_until_empty()];
    Barrier& arrival = cursor.fill();
    arrival.arrive_as_warp(Tile::bytes);
    copies.start_next(tile, map, arrival);
  }
}

}  // namespace quantkernels::gpu::hopper::attention
