// The warp that takes a block's works, and loads their tiles.
#pragma once

#include <cmath>

#include "gpu/hopper/attention_backward/shape.hpp"
#include "gpu/hopper/attention_backward/statistics.hpp"

namespace quantkernels::gpu::hopper::attention_backward {

template <class Shape>
class Producer {
  static constexpr int step_rows = Shape::streamed_rows;

 public:
  QK_DEVICE Producer(const Parameters& parameters, typename Shape::Shared& shared)
      : parameters_(parameters),
        problem_(parameters.problem),
        forward_(problem_.forward),
        shared_(shared),
        works_(shared.queue.pipeline),
        kept_(shared.kept),
        streamed_(shared.streamed) {}

  QK_DEVICE void run() {
#pragma unroll 1
    for (int ticket = take_ticket(); ticket < parameters_.grid.blocks(); ticket = take_ticket()) {
      const auto [batch, first, head] = place_of(ticket);
      sequence_ = forward_.sequence(batch);
      const int size = Shape::keeps_queries ? sequence_.queries : sequence_.keys;
      if (first < 0 || first >= size) continue;
      if constexpr (Shape::keeps_queries) {
        keep_queries({first, min(first + kept_rows, size)}, head);
      } else {
        keep_keys({first, min(first + kept_rows, size)}, head);
      }
    }
    announce({});
  }

 private:
  QK_DEVICE int take_ticket() const {
    return __shfl_sync(~0U, lane_index() == 0 ? atomicAdd(parameters_.tickets, 1) : 0, 0);
  }

  /// A section has enough heads to fill the GPU, and few enough to stay in L2. Within it, the tiles
  /// that a causal mask makes longest come first.
  QK_DEVICE BackwardTileGrid::Place place_of(int ticket) const {
    const int slots = static_cast<int>(parameters_.grid.slots());
    const int all_heads = Shape::keeps_queries ? forward_.heads : forward_.kv_heads;
    const int first_head = ticket / slots / parameters_.section_heads * parameters_.section_heads;
    const int heads = min(parameters_.section_heads, all_heads - first_head);
    const int in_section = ticket - first_head * slots;
    const int slot = in_section / heads;
    return parameters_.grid.place(Shape::keeps_queries ? slots - 1 - slot : slot,
                                  first_head + in_section % heads);
  }

  QK_DEVICE void announce(const Work& work) {
    Work& queued = shared_.queue.works[works_.wait_until_empty()];
    if (lane_index() == 0) queued = work;
    works_.fill().arrive_as_warp();
  }

  QK_DEVICE void keep_queries(QueryRange queries, int head) {
    const KeyRange keys = problem_.visible_part(sequence_, queries, {0, sequence_.keys});
    const int steps = ceil_div(max(keys.end - keys.begin, 0), step_rows);
    const int token = sequence_.query_offset + queries.begin;
    const int rows = queries.end - queries.begin;
    announce({sequence_.index, head, queries.begin, rows, token, steps, {}});
    int rounds = 1;
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
#pragma unroll 1
      for (int key = keys.begin; key < keys.end; key += step_rows) {
        const int stage =
            start_step(forward_.kv_head(head), sequence_.key_offset + key, keys.end - key);
        finish_step(stage, queries, {key, key + step_rows});
        if (round > 0 || key > keys.begin) continue;
        start_kept(head, token, rows);
        // A coarse row is summed again, in a round of its own.
        if (write_facts(shared_.facts[0], queries, head)) rounds = 2;
        kept_.fill().arrive_as_warp(Shape::kept_bytes);
      }
    }
  }

  /// It begins with the last queries, so that under a causal mask the blocks read them together.
  QK_DEVICE void keep_keys(KeyRange keys, int kv_head) {
    const QueryRange near = problem_.queries_near(sequence_, keys);
    const KeyRange live = forward_.live_keys(sequence_);
    const bool are_live = keys.begin < live.end && live.begin < keys.end;
    const int tiles = are_live ? ceil_div(near.end - near.begin, step_rows) : 0;
    const int group = problem_.group();
    const int token = sequence_.key_offset + keys.begin;
    const int rows = keys.end - keys.begin;
    announce({sequence_.index, kv_head, keys.begin, rows, token, tiles * group, live});
#pragma unroll 1
    for (int tile = tiles - 1; tile >= 0; --tile) {
      const int first = near.begin + tile * step_rows;
      const QueryRange queries{first, min(first + step_rows, near.end)};
#pragma unroll 1
      for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        const int stage = start_step(head, sequence_.query_offset + first, near.end - first);
        write_facts(shared_.facts[stage], queries, head);
        finish_step(stage, queries, keys);
        if (tile < tiles - 1 || head > kv_head * group) continue;
        start_kept(kv_head, token, rows);
        kept_.fill().arrive_as_warp(Shape::kept_bytes);
      }
    }
  }

  /// It follows the first step's loads, whose stage is free sooner.
  QK_DEVICE void start_kept(int head, int token, int rows) {
    Barrier& arrival = shared_.kept.full[kept_.wait_until_empty()];
    if (!is_elected()) return;
    parameters_.kept_heads.load(shared_.kept_heads, sequence_.index, head, token, rows, arrival);
    if constexpr (Shape::sums_heads) {
      parameters_.kept_values.load(shared_.kept_values, sequence_.index, head, token, rows,
                                   arrival);
    }
  }

  /// Returns the stage.
  QK_DEVICE int start_step(int head, int token, int left) {
    const int stage = streamed_.wait_until_empty();
    if (is_elected()) {
      Barrier& arrival = shared_.streamed.full[stage];
      const int batch = sequence_.index;
      parameters_.streamed_heads.load(shared_.heads[stage], batch, head, token, left, arrival);
      parameters_.streamed_values.load(shared_.values[stage], batch, head, token, left, arrival);
    }
    return stage;
  }

  QK_DEVICE void finish_step(int stage, QueryRange queries, KeyRange keys) {
    const bool is_masked = keys.begin < visible_keys(queries.end - 1).begin ||
                           keys.end > visible_keys(queries.begin).end;
    if (lane_index() == 0) shared_.tiles[stage] = {keys.begin, is_masked};
    streamed_.fill().arrive_as_warp(Shape::step_bytes);
  }

  /// Returns `has_max`. The rows that pad a tile get no P.
  template <int count>
  QK_DEVICE bool write_facts(QueryFacts<count>& facts, QueryRange queries, int head) const {
    const RowStatistics* saved = problem_.statistics(parameters_.workspace, sequence_, head);
    bool has_max = false;
#pragma unroll 2
    for (int row = lane_index(); row < count; row += warp_size) {
      const int query = queries.begin + row;
      const RowStatistics own = query < queries.end ? saved[query] : RowStatistics{0, INFINITY};
      const KeyRange visible = visible_keys(query);
      facts.unusual[row] = {visible.begin, static_cast<unsigned>(visible.end - visible.begin),
                            own.max};
      facts.log_sum[row] = own.log_sum - Shape::headroom;
      facts.delta[row] = own.delta / (1 << Shape::headroom);
      has_max |= Shape::keeps_queries ? is_coarse(own.log_sum) : own.max != 0;
    }
    has_max = __any_sync(~0U, has_max) != 0;
    if (lane_index() == 0) facts.has_max = has_max;
    return has_max;
  }

  QK_DEVICE KeyRange visible_keys(int query) const {
    return forward_.visible_keys</*takes_chunks=*/false>(sequence_, query);
  }

  const Parameters& parameters_;
  const AttentionBackwardProblem& problem_;
  const AttentionProblem& forward_;
  typename Shape::Shared& shared_;
  Cursor<2> works_;
  Cursor<1> kept_;
  Cursor<Shape::stages> streamed_;
  Sequence sequence_{};
};

}  // namespace quantkernels::gpu::hopper::attention_backward
