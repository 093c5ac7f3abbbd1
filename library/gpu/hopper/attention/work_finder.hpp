// Prepares the work items of a kernel whose query blocks each have one head.
#pragma once

#include "gpu/common/logit_transform.hpp"
#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/attention/varlen_search.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A producer warp gets few issue slots beside the consumers, so it prepares several work items at
/// once, with a lane for each query block.
template <class Shape>
class WorkFinder {
 public:
  QK_DEVICE WorkFinder(const AttentionProblem& problem, const Schedule& schedule)
      : problem_(problem), schedule_(schedule) {}

  /// Calls `load(work)` for each, once the other warps can see it.
  template <class Queue, class Load>
  QK_DEVICE void publish_each(Queue& queue, IndexErrorFlag flag, Load load) {
#pragma unroll 1
    for (unsigned wave = 0;; ++wave) {
      const unsigned stage = wave % Shape::work_stages;
      if (wave % Shape::works_at_once == 0) {
        // Consumers release in order, so if the last of these stages is empty, all are.
        Cursor(queue.pipeline, wave + Shape::works_at_once - 1).wait_until_empty();
        describe(&queue.works[stage], static_cast<int>(wave));
      }
      Work& work = queue.works[stage];
      const bool is_end = uniform(work.key_tiles) == 0;
      if (!is_end) check_pages(work, flag);
      queue.pipeline.full[stage].arrive_as_warp();
      if (is_end) return;
      load(work);
    }
  }

 private:
  QK_DEVICE void describe(Work* works, int first_wave) {
    const int index = lane_index() / Shape::consumers;
    const TilePlace place = place_of(first_wave, index);
    if (index < Shape::works_at_once) describe(works[index], place);
    __syncwarp();
  }

  /// A sequence with a page out of range is marked invalid and given no keys.
  QK_DEVICE void check_pages(Work& work, IndexErrorFlag flag) {
    if (!problem_.is_paged() || work.sequence.index == checked_sequence_) return;
    if (!__any_sync(
            ~0U, problem_.finds_bad_page(work.sequence, work.live_keys, lane_index(), warp_size))) {
      checked_sequence_ = work.sequence.index;
      return;
    }
    __syncwarp();
    if (is_elected()) {
      flag.raise(IndexError::page);
      work.sequence.is_valid = false;
      work.drop_keys();
    }
    __syncwarp();
  }

  QK_DEVICE TilePlace place_of(int first_wave, int own_index) {
    if (!problem_.has_query_lengths()) {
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
      work.live_keys = visible_keys(sequence, 0, sequence.queries - 1);
      work.kv_head = place.kv_head;
      find_key_tiles(work, sequence, first_block);
    }
    work.blocks[consumer] = query_block_of(sequence, place.kv_head, first_block + consumer);
  }

  QK_DEVICE KeyRange visible_keys(const Sequence& sequence, int first, int last) const {
    return problem_.visible_keys<Shape::takes_chunks>(sequence, first, last);
  }

  QK_DEVICE int first_query_of(int block) const {
    return schedule_.group.divide(max(block, 0)).quotient * block_queries;
  }

  QK_DEVICE static int last_query_of(const Sequence& sequence, int first_query) {
    return min(first_query + block_queries, sequence.queries) - 1;
  }

  QK_DEVICE void find_key_tiles(Work& work, const Sequence& sequence, int first_block) const {
    const int last = last_query_of(sequence, first_query_of(first_block + Shape::consumers - 1));
    const KeyRange visible = visible_keys(sequence, first_query_of(first_block), last);
    const int first_key = static_cast<int>(visible.begin / unsigned{Shape::keys}) * Shape::keys;
    const unsigned keys = max(visible.end - first_key, 1);
    work.first_key = first_key;
    work.key_tiles = static_cast<int>(ceil_div(keys, unsigned{Shape::keys}));
  }

  QK_DEVICE QueryBlock query_block_of(const Sequence& sequence, int kv_head, int block) const {
    const int head =
        kv_head * schedule_.group.value() + schedule_.group.divide(max(block, 0)).remainder;
    const int first = first_query_of(block);
    const int last = last_query_of(sequence, first);
    // An invalid sequence's scales may lie anywhere.
    const bool has_scale = Shape::is_fp8 && sequence.is_valid && !problem_.q_scales.is_per_token();
    return {.head = head,
            .first_row = block < 0 ? sequence.queries : first,
            .unmasked = {visible_keys(sequence, last, last).begin,
                         visible_keys(sequence, first, first).end},
            .scale = problem_.softmax_scale * log2_e *
                     (has_scale ? problem_.q_scale(sequence, first, head) : 1.0F)};
  }

  const AttentionProblem& problem_;
  const Schedule& schedule_;
  VarlenSearch<Shape::consumers> search_;
  int checked_sequence_ = -1;
};

}  // namespace quantkernels::gpu::hopper::attention
