// The persistent tile scheduler: which queries each block takes, and in what order.
#pragma once

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A query block is this many queries of one head. Each consumer warpgroup takes one.
inline constexpr int block_queries = 64;
inline constexpr int max_tile_blocks = 3;

/// A GQA group's heads interleave their query blocks, so that a tile's blocks see nearly the same
/// keys, and only one tile of the whole group is short.
template <class Count>
QK_HOST_DEVICE Count query_blocks_of(int queries, Count group) {
  return ceil_div(static_cast<unsigned>(queries), unsigned{block_queries}) * group;
}

/// One tile of query blocks. Ranks count from the last queries, which a causal mask makes the
/// longest.
struct TilePlace {
  int batch;  ///< Past the last, if there is no such tile.
  int kv_head;
  int rank;
};

/// Blocks take tiles round-robin, with no counter to reset between calls. Neighbouring tiles share
/// their keys, which then come from L2.
///
/// To balance a causal mask, a block takes a long tile and then the matching short one. In the last
/// waves that would leave some blocks a whole pair behind, so there the tiles are sorted by length
/// and handed out singly, in snake order.
class Schedule {
 public:
  Schedule(const AttentionProblem& problem, int tile_blocks, int multiprocessors)
      : group(problem.heads / problem.kv_heads),
        tiles_(static_cast<int>(most_tiles(problem, tile_blocks))),
        blocks_(std::min(tiles_, multiprocessors)),
        kv_heads_(problem.kv_heads) {
    if (problem.has_query_lengths()) {
      // Only the device knows which waves are the last.
      paired_waves_ = problem.window_right == 0 && tiles_ > blocks_ ? INT_MAX : 0;
      return;
    }
    const int all_heads = problem.batches * problem.kv_heads;
    const int head_tiles = tiles_ / all_heads;
    paired_waves_ = 2 * std::max(tiles_ / (2 * blocks_) - 1, 0);
    unsorted_heads_ = paired_waves_ * blocks_ / head_tiles;
    unsorted_heads_ -= unsorted_heads_ * head_tiles % 2;
    head_tiles_ = DivisorOf(head_tiles);
    sorted_heads_ = DivisorOf(all_heads - unsorted_heads_);
  }

  /// Must be at most 2^29.
  static double most_tiles(const AttentionProblem& problem, int tile_blocks) {
    const double group = 1.0 * problem.heads / std::max(problem.kv_heads, 1);
    const double if_all_are_full =
        problem.batches * std::ceil(query_blocks_of(problem.queries, group) / tile_blocks);
    if (!problem.cu_seqlens_q.is_present()) return problem.kv_heads * if_all_are_full;
    const double query_blocks =
        query_blocks_of(problem.query_tokens, group) + problem.batches * group;
    return problem.kv_heads *
           std::min(if_all_are_full, std::floor(query_blocks / tile_blocks) + problem.batches);
  }

  QK_HOST_DEVICE int blocks() const { return blocks_; }

  /// The number of the tile that a block takes in a wave. It grows with the wave.
  QK_HOST_DEVICE int number_of(int block, int wave) const {
    const int parity = wave & 1;
    if (wave < paired_waves_) return (wave - parity) * blocks_ + 2 * block + parity;
    return wave * blocks_ + (parity == 0 ? block : blocks_ - 1 - block);
  }

  /// For a batch whose sequences have equally many queries.
  QK_HOST_DEVICE TilePlace place_of(int number) const {
    const int first_sorted = unsorted_heads_ * head_tiles_.value();
    const int first_single = paired_waves_ * blocks_;
    if (number >= tiles_) return {INT_MAX, 0, 0};
    if (number < first_sorted) {
      const auto [head, index] = head_tiles_.divide(number);
      return in_batch(head, rank_of(head, index, head_tiles_.value()));
    }
    const int sorted = number < first_single
                           ? mirrored(number - first_sorted, tiles_ - first_sorted)
                           : number - (first_sorted + first_single) / 2;
    const auto [rank, head] = sorted_heads_.divide(sorted);
    return in_batch(unsorted_heads_ + head, rank);
  }

  /// Every other head runs backwards, so that two middle tiles make a pair.
  QK_HOST_DEVICE static int rank_of(int head, int index, int tiles) {
    return mirrored((head & 1) == 0 ? index : tiles - 1 - index, tiles);
  }

  DivisorOf<int> group;  ///< The heads of a GQA group.

 private:
  /// The first, the last, the second, and so on.
  QK_HOST_DEVICE static int mirrored(int index, int count) {
    return (index & 1) == 0 ? index >> 1 : count - 1 - (index >> 1);
  }

  QK_HOST_DEVICE TilePlace in_batch(int head_of_all, int rank) const {
    const auto [batch, kv_head] = kv_heads_.divide(head_of_all);
    return {batch, kv_head, rank};
  }

  int tiles_;
  int blocks_;
  int paired_waves_;
  int unsorted_heads_ = 0;  ///< KV heads, counted through the batch.
  DivisorOf<int> sorted_heads_;
  DivisorOf<int> kv_heads_;
  DivisorOf<int> head_tiles_;
};

}  // namespace quantkernels::gpu::hopper::attention
