// The warp that finds attention's work and starts its copies.
#pragma once

#include "hopper/attention_logits.hpp"
#include "hopper/attention_shape.hpp"

namespace quantkernels::hopper {

template <class Shape>
class AttentionLoader {
 public:
  QK_DEVICE AttentionLoader(const AttentionParameters& parameters, AttentionShared<Shape>& shared)
      : parameters_(parameters),
        problem_(parameters.problem),
        shared_(shared),
        query_ring_(shared.query_ring),
        key_ring_(shared.key_ring),
        value_ring_(shared.arrival_ring) {}

  QK_DEVICE void run() {
    WorkFinder<Shape> finder(problem_, parameters_.schedule);
    RingCursor work_ring(shared_.work_ring);
#pragma unroll 1
    while (true) {
      const int slot = work_ring.wait_until_empty();
      AttentionWork& work = shared_.works[slot];
      finder.write_next(work, shared_.works[(slot > 0 ? slot : Shape::work_stages) - 1]);
      __syncwarp();
      Barrier& announced = work_ring.fill();
      if (is_elected()) announced.arrive();
      if (work.key_tiles == 0) return;
      load(work);
    }
  }

 private:
  /// Key tiles go last first, the order in which the consumers take them.
  QK_DEVICE void load(const AttentionWork& work) {
    // Scores run one tile ahead of the values, so 16-bit values may lag. FP8 ones need the time.
    constexpr int lag = Shape::overlaps_products && !Shape::is_fp8 ? 1 : 0;
    const auto first_key = [&](int tile) { return work.first_key + tile * Shape::keys; };
#pragma unroll 1
    for (int tile = work.key_tiles - 1; tile + lag >= 0; --tile) {
      if (tile >= 0) load_keys(work, first_key(tile));
      if (tile == work.key_tiles - 1) load_queries(work);
      if (tile + lag < work.key_tiles) load_values(work, first_key(tile + lag));
    }
  }

  QK_DEVICE void load_queries(const AttentionWork& work) {
    auto& tiles = shared_.queries[query_ring_.wait_until_empty()];
    Barrier& arrival = query_ring_.fill();
    if (!is_elected()) return;
    const int batch = problem_.cu_seqlens_q.is_present() ? 0 : work.sequence.index;
    arrival.arrive_expecting(sizeof(tiles));
    QK_UNROLL
    for (int consumer = 0; consumer < Shape::consumers; ++consumer) {
      const int token = work.sequence.query_offset + work.first_query + consumer * warpgroup_rows;
      tiles[consumer].load(parameters_.q, {0, token, work.head, batch}, arrival);
    }
  }

  QK_DEVICE void load_keys(const AttentionWork& work, int first_key) {
    const int consumer = min(lane_index(), Shape::consumers - 1);
    const TileNote note = note_for({problem_, work, consumer * warpgroup_rows}, first_key);
    const int slot = key_ring_.wait_until_empty();
    Barrier& arrival = key_ring_.fill();
    start_copies(shared_.keys[slot], parameters_.k, work, first_key, arrival);
    if (lane_index() == consumer) shared_.notes[slot][consumer] = note;
    __syncwarp();
    if (is_elected()) arrival.arrive_expecting(Shape::KeyTile::bytes);
  }

  QK_DEVICE TileNote note_for(const QueryRows& rows, int first_key) const {
    const AttentionWork& work = rows.work;
    const int first = rows.or_last(rows.first());
    const int last = rows.or_last(first + warpgroup_rows - 1);
    const bool is_all_seen =
        first_key >= problem_.visible_keys(work.sequence, last).begin &&
        first_key + Shape::keys <= problem_.visible_keys(work.sequence, first).end;
    TileNote note{problem_.softmax_scale * log2_e, 1.0F, is_all_seen};
    if (Shape::is_fp8 && is_live(work, first_key, Shape::keys)) {
      const KeyPlace place = problem_.place_of(work.sequence, max(first_key, work.live_keys.begin));
      if (!Shape::adjusts || !problem_.q_scales.is_per_token()) {
        note.score_scale *= problem_.q_scale(work.sequence, first, work.head);
      }
      note.score_scale *= problem_.k_scale(work.sequence, place, work.kv_head);
      note.value_scale = problem_.v_scale(work.sequence, place, work.kv_head);
      note.is_plain = is_all_seen && note.score_scale >= TileNote::least_scale;
    }
    return note;
  }

  /// A weight of 0 does not hide a NaN, so values that are not live are cleared.
  QK_DEVICE void load_values(const AttentionWork& work, int first_key) {
    auto& tile = shared_.arriving[value_ring_.wait_until_empty()];
    Barrier& filled = value_ring_.fill();
    const int begin = work.live_keys.begin - first_key;
    const int end = work.live_keys.end - first_key;
    // What lies past the tensor arrives as 0.
    const bool ends_tensor = !problem_.is_paged() &&
                             work.sequence.key_offset + work.live_keys.end == problem_.key_tokens;
    const bool is_ragged = begin > 0 || (end < Shape::keys && !ends_tensor);

    Barrier& arrival = is_ragged ? shared_.ragged_arrival : filled;
    start_copies(tile, parameters_.v, work, first_key, arrival);
    if (is_elected()) arrival.arrive_expecting(tile.bytes);
    if (!is_ragged) return;
    arrival.wait(ragged_parity_);
    ragged_parity_ ^= 1U;
    tile.clear_rows(0, min(begin, Shape::keys));
    tile.clear_rows(max(end, 0), Shape::keys);
    fence_async_proxy();
    __syncwarp();
    if (is_elected()) filled.arrive();
  }

  QK_DEVICE static bool is_live(const AttentionWork& work, int first_key, int keys) {
    return max(first_key, work.live_keys.begin) < min(first_key + keys, work.live_keys.end);
  }

  template <class Tile>
  QK_DEVICE void start_copies(Tile& tile, const CUtensorMap& map, const AttentionWork& work,
                              int first_key, Barrier& arrival) const {
    const Sequence& sequence = work.sequence;
    if (!problem_.is_paged()) {
      const int batch = problem_.cu_seqlens_k.is_present() ? 0 : sequence.index;
      const Corner corner{0, sequence.key_offset + first_key, work.kv_head, batch};
      if (is_elected()) tile.load(map, corner, arrival);
      return;
    }
    const int keys = parameters_.keys_per_copy;
#pragma unroll 1
    for (int row = lane_index() * keys; row < Shape::keys; row += warp_size * keys) {
      // Page −1 lies outside the tensor, and arrives as zeros.
      const KeyPlace place = is_live(work, first_key + row, keys)
                                 ? problem_.place_of(sequence, first_key + row)
                                 : KeyPlace{-1, 0};
      tile.load(map, {0, place.token, work.kv_head, place.batch}, arrival, row);
    }
    __syncwarp();
  }

  const AttentionParameters& parameters_;
  const AttentionProblem& problem_;
  AttentionShared<Shape>& shared_;
  RingCursor<Shape::query_stages> query_ring_;
  RingCursor<Shape::stages> key_ring_;
  RingCursor<Shape::arrival_stages> value_ring_;
  std::uint32_t ragged_parity_ = 0;
};

}  // namespace quantkernels::hopper
