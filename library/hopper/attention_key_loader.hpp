// The warp that finds attention's work, announces it, and fetches its queries and keys.
#pragma once

#include "hopper/attention_copies.hpp"
#include "hopper/attention_logits.hpp"

namespace quantkernels::hopper {

/// Each of the first lanes writes one consumer's notes on a work's tiles, last first.
template <class Shape>
class NoteWriter {
 public:
  QK_DEVICE NoteWriter(const AttentionProblem& problem, const AttentionWork& work)
      : problem_(problem), work_(work) {
    const QueryRows rows{problem, work, min(lane_index(), Shape::consumers - 1) * warpgroup_rows};
    const int first = rows.or_last(rows.first());
    const int last = rows.or_last(first + warpgroup_rows - 1);
    seen_by_all_ = {problem.visible_keys(work.sequence, last).begin,
                    problem.visible_keys(work.sequence, first).end};
    query_scale_ = problem.softmax_scale * log2_e;
    if (Shape::is_fp8 && !problem.q_scales.is_per_token()) {
      query_scale_ *= rows.scale_of(first);
    }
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
    RingCursor work_ring(shared_.work_ring);
#pragma unroll 1
    while (true) {
      const int slot = work_ring.wait_until_empty();
      AttentionWork& work = shared_.works[slot];
      finder.write_next(work, shared_.works[(slot > 0 ? slot : Shape::work_stages) - 1]);
      __syncwarp();
      Barrier& announced = work_ring.fill();
      if (is_elected()) announced.arrive();
      const int key_tiles = uniform(work.key_tiles);
      if (key_tiles == 0) return;
      load(work, key_tiles);
    }
  }

 private:
  QK_DEVICE void load(const AttentionWork& work, int key_tiles) {
    NoteWriter<Shape> notes(parameters_.problem, work);
    TileCopies<Shape::keys> copies(parameters_, work);
    const int last_tile = uniform(work.first_key) + (key_tiles - 1) * Shape::keys;
#pragma unroll 1
    for (int rank = 0; rank < key_tiles; ++rank) {
      const TileNote note = notes.note_on(last_tile - rank * Shape::keys, rank);
      const int slot = key_ring_.wait_until_empty();
      Barrier& arrival = key_ring_.fill();
      if (lane_index() < Shape::consumers) shared_.notes[slot][lane_index()] = note;
      __syncwarp();
      if (is_elected()) arrival.arrive_expecting(Shape::KeyTile::bytes);
      copies.start_next(shared_.keys[slot], parameters_.k, arrival);
      if (rank == 0) load_queries(work);
    }
  }

  QK_DEVICE void load_queries(const AttentionWork& work) {
    auto& tiles = shared_.queries[query_ring_.wait_until_empty()];
    Barrier& arrival = query_ring_.fill();
    if (!is_elected()) return;
    const int batch = parameters_.problem.cu_seqlens_q.is_present() ? 0 : work.sequence.index;
    arrival.arrive_expecting(sizeof(tiles));
    QK_UNROLL
    for (int consumer = 0; consumer < Shape::consumers; ++consumer) {
      const int token = work.sequence.query_offset + work.first_query + consumer * warpgroup_rows;
      tiles[consumer].load(parameters_.q, {0, token, work.head, batch}, arrival);
    }
  }

  const AttentionParameters& parameters_;
  AttentionShared<Shape>& shared_;
  RingCursor<Shape::query_stages> query_ring_;
  RingCursor<Shape::stages> key_ring_;
};

}  // namespace quantkernels::hopper
