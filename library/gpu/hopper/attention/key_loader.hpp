// The producer warp that loads K, with what the consumers must know of each tile.
#pragma once

#include "gpu/hopper/attention/copies.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Lane i writes consumer i's tile metadata, from the last tile of keys to the first.
template <class Shape>
class MetadataWriter {
 public:
  QK_DEVICE MetadataWriter(const AttentionProblem& problem, const Work& work)
      : problem_(problem), work_(work) {
    const QueryBlock& block = work.blocks[min(lane_index(), Shape::consumers - 1)];
    unmasked_ = block.unmasked;
    query_scale_ = block.scale;
  }

  /// `rank` counts the tiles from the last.
  QK_DEVICE TileMetadata metadata_of(int first_key, int rank) {
    const bool is_unmasked = holds_tile<Shape>(unmasked_, first_key);
    if constexpr (!Shape::is_fp8) return {query_scale_, 1.0F, is_unmasked};
    if (rank % warp_size == 0) fetch_scales(first_key - lane_index() * Shape::keys);
    const float score_scale = query_scale_ * __shfl_sync(~0U, key_scale_, rank);
    return {score_scale, __shfl_sync(~0U, value_scale_, rank),
            is_unmasked && score_scale >= TileMetadata::least_scale};
  }

 private:
  /// For 32 tiles at once.
  QK_DEVICE void fetch_scales(int first_key) {
    key_scale_ = value_scale_ = 1;
    if (!has_live_key(work_, first_key, Shape::keys)) return;
    const KeyPlace place = problem_.place_of(work_.sequence, max(first_key, work_.live_keys.begin));
    if (Shape::is_packed && place.batch < 0) return;  // A consumer reports the page.
    key_scale_ = problem_.k_scale(work_.sequence, place, work_.kv_head);
    value_scale_ = problem_.v_scale(work_.sequence, place, work_.kv_head);
  }

  const AttentionProblem& problem_;
  const Work& work_;
  KeyRange unmasked_;
  float query_scale_;
  float key_scale_ = 1;
  float value_scale_ = 1;
};

/// `load_queries()` runs once the first tile is on its way.
template <class Shape, class LoadQueries>
QK_DEVICE void load_keys(const CacheParameters& parameters, SharedStorage<Shape>& shared,
                         const Work& work, Cursor<Shape::stages>& keys, LoadQueries load_queries) {
  const int key_tiles = uniform(work.key_tiles);
  const int last_tile = uniform(work.first_key) + (key_tiles - 1) * Shape::keys;
  MetadataWriter<Shape> writer(parameters.problem, work);
  TileCopies<Shape::keys, Shape::is_packed> copies(parameters, work);
#pragma unroll 1
  for (int rank = 0; rank < key_tiles; ++rank) {
    const int stage = keys.wait_until_empty();
    Barrier& arrival = keys.fill();
    copies.start_next(shared.keys[stage], parameters.k, arrival);
    if (rank == 0) load_queries();
    const TileMetadata metadata = writer.metadata_of(last_tile - rank * Shape::keys, rank);
    if (lane_index() < Shape::consumers) shared.metadata[stage][lane_index()] = metadata;
    arrival.arrive_as_warp(Shape::KeyTile::bytes);
  }
}

}  // namespace quantkernels::gpu::hopper::attention
