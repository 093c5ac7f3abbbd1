// Prepares the work items of a kernel whose rows are packed: the partitions in a block's share.
#pragma once

#include "gpu/arch/memory.hpp"
#include "gpu/common/share_search.hpp"
#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/attention/packed_schedule.hpp"
#include "gpu/hopper/attention/shared.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape>
struct PackedParameters : CacheParameters {
  PackedSchedule<Shape> schedule;
  SplitKvWorkspace workspace;
  int query_bytes;  ///< Of an element
  bool has_fine_scales;
};

/// For a whole warp.
template <class Shape>
class PackedFinder {
 public:
  QK_DEVICE explicit PackedFinder(const PackedParameters<Shape>& parameters)
      : parameters_(parameters), problem_(parameters.problem), schedule_(parameters.schedule) {
    const int own = schedule_.team.divide(block_index()).quotient;
    share_ = find_share<warp_size>(own, schedule_.teams, schedule_.least_size(), problem_.batches,
                                   passes_of());
    if (schedule_.splits && is_elected()) record().partitions = 0;
    __syncwarp();
  }

  /// Calls `load(work)` for each, once the other warps can see it.
  template <class Queue, class Load>
  QK_DEVICE void publish_each(Queue& queue, Load load) {
    Cursor cursor(queue.pipeline);
#pragma unroll 1
    for (bool is_first = true;; is_first = false) {
      PackedWork& work = queue.works[cursor.wait_until_empty()];
      const bool exists = next(work);
      cursor.fill().arrive_as_warp();
      if (!exists) return;
      if (!is_first) prefetch_queries(work);
      load(work);
    }
  }

 private:
  QK_DEVICE auto passes_of() const {
    return [this](int index) {
      return schedule_.passes_of(problem_, problem_.queries_of(index),
                                 problem_.most_keys_of(index));
    };
  }

  QK_DEVICE Partials& record() const { return parameters_.workspace.partials(block_index()); }

  QK_DEVICE bool next(PackedWork& work) {
    for (PassPart part{}; share_.next(part, problem_.batches, schedule_.slack(), passes_of());) {
      const PackedTile tile =
          schedule_.tile_of(problem_.queries_of(part.sequence), problem_.kv_heads, part.pass,
                            schedule_.team.divide(block_index()).remainder);
      if (tile.kv_head < 0) continue;
      if (is_elected()) describe(work, part, tile);
      __syncwarp();
      return true;
    }
    if (is_elected()) work.key_tiles = 0;
    return false;
  }

  /// While the consumers are still at the previous work.
  QK_DEVICE void prefetch_queries(const PackedWork& work) const {
    const Partials& place = work.place;
    const HeadTensor& q = problem_.q;
    const int bytes = parameters_.query_bytes;
#pragma unroll 1
    for (int row = lane_index(); row < place.rows; row += warp_size) {
      const auto [query, head] = packed_row(schedule_.group, place.kv_head, place.first_row + row);
      const std::int64_t offset = place.sequence * q.batch_stride + head * q.head_stride +
                                  (place.query_offset + query) * q.token_stride;
#pragma unroll 1
      for (int line = 0; line < problem_.head_size * bytes; line += 128) {
        prefetch_to_l2(static_cast<const char*>(q.data) + offset * bytes + line);
      }
    }
  }

  QK_DEVICE void describe(PackedWork& work, const PassPart& part, PackedTile tile) const {
    const Sequence& sequence = work.sequence = problem_.sequence(part.sequence);
    const int end_row =
        min(tile.first_row + Shape::queries, sequence.queries * schedule_.group.value());
    const auto query_of = [&](int row) { return schedule_.group.divide(row).quotient; };
    QK_UNROLL for (int block = 0; block < Shape::queries / block_queries; ++block) {
      const int first = tile.first_row + block * block_queries;
      const int last = min(first + block_queries, end_row) - 1;
      work.blocks[block] = {.first_row = first,
                            .unmasked = {problem_.visible_keys(sequence, query_of(last)).begin,
                                         problem_.visible_keys(sequence, query_of(first)).end},
                            .scale = 1};
    }
    work.kv_head = tile.kv_head;
    take_keys(work, part,
              problem_.visible_keys(sequence, query_of(tile.first_row), query_of(end_row - 1)));

    work.place = {.partitions = part.shares,
                  .rank = part.rank,
                  .sequence = sequence.index,
                  .query_offset = sequence.query_offset,
                  .kv_head = tile.kv_head,
                  .first_row = tile.first_row,
                  .rows = end_row - tile.first_row};
    work.place.use_stream_k_slots(block_index(), schedule_.blocks(), schedule_.team.value(),
                                  schedule_.slot_rows);
    if (part.rank > 0) record() = work.place;
  }

  /// The partition has the same fraction of its tile's keys as of the pass's steps.
  QK_DEVICE void take_keys(PackedWork& work, const PassPart& part, KeyRange visible) const {
    constexpr unsigned keys = Shape::keys;
    const int first_key = static_cast<int>(visible.begin / keys * keys);
    const int tiles =
        static_cast<int>(ceil_div(static_cast<unsigned>(visible.end - first_key), keys));
    const auto key_at = [&](int step) {
      const float fraction = __fdividef(static_cast<float>(max(step - schedule_.overhead_steps, 0)),
                                        static_cast<float>(part.steps - schedule_.overhead_steps));
      const int tile = min(__float2int_rn(fraction * static_cast<float>(tiles)), tiles);
      return first_key + (step == part.steps ? tiles : tile) * Shape::keys;
    };
    const KeyRange own{key_at(part.before), key_at(part.steps - part.after)};
    const KeyRange live = problem_.live_keys(work.sequence);
    work.live_keys = live;
    work.first_key = own.begin;
    work.key_tiles = static_cast<int>((own.end - own.begin) / keys);
    work.checked_keys = {part.before == 0 ? live.begin : clamped(own.begin, live.begin, live.end),
                         part.after == 0 ? live.end : clamped(own.end, live.begin, live.end)};
    if (work.key_tiles == 0) work.drop_keys();
  }

  const PackedParameters<Shape>& parameters_;
  const AttentionProblem& problem_;
  const PackedSchedule<Shape>& schedule_;
  StreamKShare share_;
};

}  // namespace quantkernels::gpu::hopper::attention
