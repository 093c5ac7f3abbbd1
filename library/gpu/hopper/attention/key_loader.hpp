// The warp that announces attention's work, and fetches its queries and keys.
#pragma once

#include "gpu/hopper/attention/copies.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Each of the first lanes writes one consumer's notes on a work's tiles, last first.
template <class Shape>
class NoteWriter {
 public:
  QK_DEVICE NoteWriter(const AttentionProblem& problem, const AttentionWork& work)
      : problem_(problem), work_(work) {
    const QueryStrip& strip = work.strips[min(lane_index(), Shape::consumers - 1)];
    seen_by_all_ = strip.seen_by_all;
    query_scale_ = strip.scale;
  }

  /// `rank` counts the tiles from the last.
  QK_DEVICE TileNote note_on(int first_key, int rank) {
    const bool is_seen =
        first_key >= seen_by_all_.begin && first_key + Shape::keys <= seen_by_all_.end;
    if constexpr (!Shape::is_fp8) return {query_scale_, 1.0F, is_seen};
    if (rank % warp_size == 0) fetch_scales(first_key - lane_index() * Shape::keys);
    const float score_scale = query_scale_ * __shfl_sync(~0U, key_scale_, rank);
    return {score_scale, __shfl_sync(~0U, value_scale_, rank),
            is_seen && score_scale >= TileNote::least_scale};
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
  const AttentionWork& work_;
  KeyRange seen_by_all_;
  float query_scale_;
  float key_scale_ = 1;
  float value_scale_ = 1;
};

template <class Shape>
class KeyLoader {
 public:
  QK_DEVICE KeyLoader(const AttentionParameters& parameters, AttentionShared<Shape>& shared)
      : parameters_(parameters),
        shared_(shared),
        query_ring_(shared.query_ring),
        key_ring_(shared.key_ring) {}

  QK_DEVICE void run() {
    WorkFinder<Shape> finder(parameters_.problem, parameters_.schedule);
    auto& queue = shared_.queue;
#pragma unroll 1
    for (unsigned round = 0;; ++round) {
      const unsigned slot = round % Shape::work_stages;
      if (round % Shape::works_at_once == 0) {
        // Readers release in order, so the last of these slots speaks for all.
        RingCursor(queue.ring, round + Shape::works_at_once - 1).wait_until_empty();
        finder.describe(&queue.works[slot], static_cast<int>(round));
      }
      AttentionWork& work = queue.works[slot];
      const bool is_end = uniform(work.key_tiles) == 0;
      if (!is_end) finder.check_pages(work, parameters_.index_error);
      queue.ring.filled[slot].arrive_as_warp();
      if (is_end) return;
      load(work);
    }
  }

 private:
  QK_DEVICE void load(const AttentionWork& work) {
    const int key_tiles = uniform(work.key_tiles);
    const int last_tile = uniform(work.first_key) + (key_tiles - 1) * Shape::keys;
    NoteWriter<Shape> notes(parameters_.problem, work);
    TileCopies<Shape::keys> copies(parameters_, work);
#pragma unroll 1
    for (int rank = 0; rank < key_tiles; ++rank) {
      const int slot = key_ring_.wait_until_empty();
      Barrier& arrival = key_ring_.fill();
      copies.start_next(shared_.keys[slot], parameters_.k, arrival);
      if (rank == 0) load_queries(work);
      const TileNote note = notes.note_on(last_tile - rank * Shape::keys, rank);
      if (lane_index() < Shape::consumers) shared_.notes[slot][lane_index()] = note;
      arrival.arrive_as_warp(Shape::KeyTile::bytes);
    }
  }

  QK_DEVICE void load_queries(const AttentionWork& work) {
    auto& tiles = shared_.queries[query_ring_.wait_until_empty()];
    Barrier& arrival = query_ring_.fill();
    if (is_elected()) {
      const int batch = parameters_.problem.cu_seqlens_q.is_present() ? 0 : work.sequence.index;
      arrival.arrive_expecting(sizeof(tiles));
      QK_UNROLL
      for (int consumer = 0; consumer < Shape::consumers; ++consumer) {
        const QueryStrip& strip = work.strips[consumer];
        const int token = work.sequence.query_offset + strip.first_query;
        tiles[consumer].load(parameters_.q, {0, token, strip.head, batch}, arrival);
      }
    }
    __syncwarp();
  }

  const AttentionParameters& parameters_;
  AttentionShared<Shape>& shared_;
  RingCursor<Shape::query_stages> query_ring_;
  RingCursor<Shape::stages> key_ring_;
};

}  // namespace quantkernels::gpu::hopper::attention
