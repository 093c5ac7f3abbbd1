// A work item, which is one tile of queries, and the code that prepares it.
#pragma once

#include "gpu/common/logit_transform.hpp"
#include "gpu/hopper/attention/varlen_search.hpp"

namespace quantkernels::gpu::hopper::attention {

struct QueryBlock {
  int head;
  int first_query;    ///< Past the sequence's last, for a block that only pads the tile.
  KeyRange unmasked;  ///< For all of its queries. May end before it begins.
  float scale;        ///< Q's scale × the softmax scale × log2(e).
};

struct Work {
  Sequence sequence;
  KeyRange live_keys;
  int kv_head;
  int first_key;  ///< Of its first tile.
  int key_tiles;  ///< At least 1, even if fully masked. 0 marks the end of the block's work.
  QueryBlock blocks[max_tile_blocks];

  QK_DEVICE int length() const { return key_tiles; }
};

/// A producer warp gets few issue slots beside the consumers, so it prepares several work items at
/// once, with a lane for each query block.
template <class Shape>
class WorkFinder {
 public:
  QK_DEVICE WorkFinder(const AttentionProblem& problem, const Schedule& schedule)
      : problem_(problem), schedule_(schedule) {}

  QK_DEVICE void describe(Work* works, int first_wave) {
    const int index = lane_index() / Shape::consumers;
    const TilePlace place = place_of(first_wave, index);
    if (index < Shape::works_at_once) describe(works[index], place);
    __syncwarp();
  }

  /// A sequence with a page out of range is marked invalid and given no keys.
  QK_DEVICE void check_pages(Work& work, IndexErrorFlag flag) {
    if (!problem_.is_paged() || work.sequence.index == checked_sequence_) return;
    if (!__any_sync(~0U, problem_.finds_bad_page(work.sequence, lane_index(), warp_size))) {
      checked_sequence_ = work.sequence.index;
      return;
    }
    __syncwarp();
    if (is_elected()) {
      flag.raise(IndexError::page);
      work.sequence.is_valid = false;
      work.sequence.keys = work.first_key = 0;
      work.live_keys = {};
      work.key_tiles = 1;
      for (QueryBlock& block : work.blocks) block.unmasked = {};
    }
    __syncwarp();
  }

 private:
  QK_DEVICE TilePlace place_of(int first_wave, int own_index) {
    if (!problem_.cu_seqlens_q.is_present()) {
      return schedule_.place_of(schedule_.number_of(block_index(), first_wave + own_index));
    }
    TilePlace own{};
#pragma unroll 1
    for (int index = 0; index < Shape::works_at_once; ++index) {
      const TilePlace place =
          search_.place_of(schedule_.number_of(block_index(), first_wave + index), problem_,
                           schedule_.group.value());
      if (index == own_index) own = place;
    }
    return own;
  }

  QK_DEVICE void describe(Work& work, TilePlace place) const {
    const int consumer = lane_index() % Shape::consumers;
    if (place.batch >= problem_.batches) {
      if (consumer == 0) work.key_tiles = 0;
      return;
    }
    const Sequence sequence = problem_.sequence(place.batch);
    const int first_block = query_blocks_of(sequence.queries, schedule_.group.value()) -
                            (place.rank + 1) * Shape::consumers;
    if (consumer == 0) {
      work.sequence = sequence;
      work.live_keys = problem_.live_keys(sequence);
      work.kv_head = place.kv_head;
      find_key_tiles(work, sequence, first_block);
    }
    work.blocks[consumer] = query_block_of(sequence, place.kv_head, first_block + consumer);
  }

  QK_DEVICE int first_query_of(int block) const {
    return schedule_.group.divide(max(block, 0)).quotient * block_queries;
  }

  QK_DEVICE static int last_query_of(const Sequence& sequence, int first_query) {
    return min(first_query + block_queries, sequence.queries) - 1;
  }

  QK_DEVICE void find_key_tiles(Work& work, const Sequence& sequence, int first_block) const {
    const int last = last_query_of(sequence, first_query_of(first_block + Shape::consumers - 1));
    const KeyRange visible = problem_.visible_keys(sequence, first_query_of(first_block), last);
    const int first_key = static_cast<int>(visible.begin / unsigned{Shape::keys}) * Shape::keys;
    const unsigned keys = max(visible.end - first_key, 1);
    work.first_key = first_key;
    work.key_tiles = static_cast<int>(ceil_div(keys, unsigned{Shape::keys}));
  }

  QK_DEVICE QueryBlock query_block_of(const Sequence& sequence, int kv_head, int block) const {
    const int head =
        kv_head * schedule_.group.value() + schedule_.group.divide(max(block, 0)).remainder;
    const int first = first_query_of(block);
    // An invalid sequence's scales may lie anywhere.
    const bool has_scale = Shape::is_fp8 && sequence.is_valid && !problem_.q_scales.is_per_token();
    return {.head = head,
            .first_query = block < 0 ? sequence.queries : first,
            .unmasked = {problem_.visible_keys(sequence, last_query_of(sequence, first)).begin,
                         problem_.visible_keys(sequence, first).end},
            .scale = problem_.softmax_scale * log2_e *
                     (has_scale ? problem_.q_scale(sequence, first, head) : 1.0F)};
  }

  const AttentionProblem& problem_;
  const Schedule& schedule_;
  VarlenSearch<Shape::consumers> search_;
  int checked_sequence_ = -1;
};

}  // namespace quantkernels::gpu::hopper::attention
