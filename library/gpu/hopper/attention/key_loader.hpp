// The producer warp that publishes each work item, and loads its Q and K by TMA.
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
    const bool is_unmasked =
        first_key >= unmasked_.begin && first_key + Shape::keys <= unmasked_.end;
    if constexpr (!Shape::is_fp8) return {{query_scale_, 1.0F}, is_unmasked};
    if (rank % warp_size == 0) fetch_scales(first_key - lane_index() * Shape::keys);
    const float score_scale = query_scale_ * __shfl_sync(~0U, key_scale_, rank);
    return {{score_scale, __shfl_sync(~0U, value_scale_, rank)},
            is_unmasked && score_scale >= TileMetadata::least_scale};
  }

 private:
  /// For 32 tiles at once.
  QK_DEVICE void fetch_scales(int first_key) {
    key_scale_ = value_scale_ = 1;
    if (!has_live_key(work_, first_key, Shape::keys)) return;
    const KeyPlace place = problem_.place_of(work_.sequence, max(first_key, work_.live_keys.begin));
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

template <class Shape>
class KeyLoader {
 public:
  QK_DEVICE KeyLoader(const Parameters& parameters, SharedStorage<Shape>& shared)
      : parameters_(parameters),
        shared_(shared),
        queries_(shared.query_pipeline),
        keys_(shared.key_pipeline) {}

  QK_DEVICE void run() {
    WorkFinder<Shape> finder(parameters_.problem, parameters_.schedule);
    auto& queue = shared_.queue;
#pragma unroll 1
    for (unsigned wave = 0;; ++wave) {
      const unsigned stage = wave % Shape::work_stages;
      if (wave % Shape::works_at_once == 0) {
        // Consumers release in order, so if the last of these stages is empty, all are.
        Cursor(queue.pipeline, wave + Shape::works_at_once - 1).wait_until_empty();
        finder.describe(&queue.works[stage], static_cast<int>(wave));
      }
      Work& work = queue.works[stage];
      const bool is_end = uniform(work.key_tiles) == 0;
      if (!is_end) finder.check_pages(work, parameters_.index_error);
      queue.pipeline.full[stage].arrive_as_warp();
      if (is_end) return;
      load(work);
    }
  }

 private:
  QK_DEVICE void load(const Work& work) {
    const int key_tiles = uniform(work.key_tiles);
    const int last_tile = uniform(work.first_key) + (key_tiles - 1) * Shape::keys;
    MetadataWriter<Shape> writer(parameters_.problem, work);
    TileCopies<Shape::keys> copies(parameters_, work);
#pragma unroll 1
    for (int rank = 0; rank < key_tiles; ++rank) {
      const int stage = keys_.wait_until_empty();
      Barrier& arrival = keys_.fill();
      copies.start_next(shared_.keys[stage], parameters_.k, arrival);
      if (rank == 0) load_queries(work);
      const TileMetadata metadata = writer.metadata_of(last_tile - rank * Shape::keys, rank);
      if (lane_index() < Shape::consumers) shared_.metadata[stage][lane_index()] = metadata;
      arrival.arrive_as_warp(Shape::KeyTile::bytes);
    }
  }

  QK_DEVICE void load_queries(const Work& work) {
    auto& tiles = shared_.queries[queries_.wait_until_empty()];
    Barrier& arrival = queries_.fill();
    if (is_elected()) {
      const int batch = parameters_.problem.cu_seqlens_q.is_present() ? 0 : work.sequence.index;
      arrival.arrive_expecting(sizeof(tiles));
      QK_UNROLL for (int consumer = 0; consumer < Shape::consumers; ++consumer) {
        const QueryBlock& block = work.blocks[consumer];
        const int token = work.sequence.query_offset + block.first_query;
        tma_load(tiles[consumer], parameters_.q, {0, token, block.head, batch}, arrival);
      }
    }
    __syncwarp();
  }

  const Parameters& parameters_;
  SharedStorage<Shape>& shared_;
  Cursor<Shape::query_stages> queries_;
  Cursor<Shape::stages> keys_;
};

}  // namespace quantkernels::gpu::hopper::attention
