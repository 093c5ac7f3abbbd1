// Which queries each persistent block attends for, and in what order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "hopper/sync.hpp"
#include "numerics/integers.hpp"
#include "problem/attention.hpp"

namespace quantkernels::hopper {

/// One tile of one head's queries.
struct AttentionWork {
  Sequence sequence;
  KeyRange live_keys;
  int head;
  int kv_head;
  int first_query;
  int first_key;  ///< Of its first tile.
  int key_tiles;  ///< At least 1, even if the mask hides it. 0 marks the end of the block's work.
};

/// Blocks take units of work in rotation, with no counter to reset between calls. Neighbouring
/// units share their keys, which then come from L2. Under a causal mask a unit is a long tile of
/// queries and its short mirror image, so that all of a sequence's units cost the same.
struct AttentionSchedule {
  AttentionSchedule(const AttentionProblem& problem, int tile_queries, int multiprocessors) {
    const double tiles = most_tiles(problem, tile_queries);
    pairs = problem.window_right == 0 && tiles > multiprocessors;
    blocks = static_cast<int>(std::min<double>(tiles, multiprocessors));
  }

  /// Must be at most 2^29.
  static double most_tiles(const AttentionProblem& problem, int tile_queries) {
    const double if_all_are_full = 1.0 * problem.batches * ceil_div(problem.queries, tile_queries);
    const int by_tokens = problem.query_tokens / tile_queries + problem.batches;
    const bool is_packed = problem.cu_seqlens_q.is_present();
    return problem.heads *
           (is_packed ? std::min<double>(if_all_are_full, by_tokens) : if_all_are_full);
  }

  bool pairs;
  int blocks;
};

/// A warp's walk through its block's share of a schedule.
template <class Shape>
class WorkFinder {
 public:
  QK_DEVICE WorkFinder(const AttentionProblem& problem, const AttentionSchedule& schedule)
      : problem_(problem), schedule_(schedule), unit_(gpu::block_index()) {}

  /// `previous` is what the last call wrote, and saves examining a sequence twice.
  QK_DEVICE void write_next(AttentionWork& work, const AttentionWork& previous) {
    const int previous_batch = batch_;
    if (!find_batch()) {
      if (is_elected()) work.key_tiles = 0;
      return;
    }
    if (batch_ == previous_batch) {
      if (is_elected()) work.sequence = previous.sequence;
    } else {
      examine(work.sequence);
    }
    __syncwarp();

    const unsigned query_tiles = tiles_of(work.sequence.queries);
    const unsigned units = units_per_head(query_tiles);
    const int rank = static_cast<int>(unit_ % units);
    const int query_tile = is_mirror_ ? rank : static_cast<int>(query_tiles) - 1 - rank;
    if (is_elected()) describe(work, static_cast<int>(unit_ / units), query_tile * Shape::queries);
    is_mirror_ = schedule_.pairs && query_tile > rank;
    if (!is_mirror_) unit_ += schedule_.blocks;
  }

 private:
  QK_DEVICE static unsigned tiles_of(unsigned queries) {
    return ceil_div(queries, unsigned{Shape::queries});
  }
  QK_DEVICE unsigned units_per_head(unsigned query_tiles) const {
    return schedule_.pairs ? (query_tiles + 1) / 2 : query_tiles;
  }
  QK_DEVICE unsigned units_of(int queries) const {
    return units_per_head(tiles_of(queries)) * problem_.heads;
  }

  /// Moves to the sequence that holds the unit, and counts the unit from its start.
  QK_DEVICE bool find_batch() {
    batch_ = max(batch_, 0);
    if (!problem_.cu_seqlens_q.is_present()) {
      const unsigned units = units_of(problem_.queries);
      batch_ += static_cast<int>(unit_ / units);
      unit_ %= units;
      return batch_ < problem_.batches;
    }
    // Each lane counts one sequence's units.
    while (batch_ < problem_.batches) {
      const int batch = batch_ + lane_index();
      const unsigned units = batch < problem_.batches ? units_of(problem_.queries_of(batch)) : 0;
      const unsigned end = sum_over_lanes_so_far(units);
      const int passed = __popc(__ballot_sync(~0U, end <= unit_));
      if (passed > 0) unit_ -= __shfl_sync(~0U, end, passed - 1);
      batch_ += passed;
      if (passed < warp_size) return true;
    }
    return false;
  }

  /// Stops at 2^30, which is past any unit.
  QK_DEVICE static unsigned sum_over_lanes_so_far(unsigned number) {
    QK_UNROLL
    for (int step = 1; step < warp_size; step *= 2) {
      const unsigned earlier = __shfl_up_sync(~0U, number, step);
      if (lane_index() >= step) number = min(number + earlier, 1U << 30U);
    }
    return number;
  }

  QK_DEVICE void examine(Sequence& sequence) const {
    if (is_elected()) sequence = problem_.sequence(batch_);
    __syncwarp();
    if (!__any_sync(~0U, problem_.finds_bad_page(sequence, lane_index(), warp_size))) return;
    __syncwarp();
    if (is_elected()) {
      sequence.is_valid = false;
      sequence.keys = 0;
    }
  }

  QK_DEVICE void describe(AttentionWork& work, int head, int first_query) const {
    const Sequence& sequence = work.sequence;
    const int last_query = min(first_query + Shape::queries, sequence.queries) - 1;
    const KeyRange visible = problem_.visible_keys(sequence, first_query, last_query);
    const int first_key = static_cast<int>(visible.begin / unsigned{Shape::keys}) * Shape::keys;
    const unsigned keys = max(visible.end - first_key, 1);
    work.live_keys = problem_.live_keys(sequence);
    work.head = head;
    work.kv_head = problem_.kv_head(head);
    work.first_query = first_query;
    work.first_key = first_key;
    work.key_tiles = static_cast<int>(ceil_div(keys, unsigned{Shape::keys}));
  }

  const AttentionProblem& problem_;
  const AttentionSchedule& schedule_;
  int batch_ = -1;
  unsigned unit_;  ///< Counted from the start of `batch_`.
  bool is_mirror_ = false;
};

}  // namespace quantkernels::hopper
