// Prepares the work items of a kernel whose rows are packed: the partitions in a block's share.
#pragma once

#include <utility>

#include "gpu/common/share_search.hpp"
#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/attention/packed_plan.hpp"
#include "gpu/hopper/attention/shared.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape>
struct PackedParameters : CacheParameters {
  PackedPlan<Shape> plan;
  SplitKvWorkspace workspace;
  bool has_fine_scales;
};

/// For a whole warp.
template <class Shape>
class PackedFinder {
 public:
  template <class Queue>
  QK_DEVICE PackedFinder(const PackedParameters<Shape>& parameters, Queue& queue)
      : parameters_(parameters),
        problem_(parameters.problem),
        plan_(parameters.plan),
        schedule_(parameters.plan.stream_k),
        works_(queue.works),
        cursor_(queue.pipeline) {}

  QK_DEVICE void begin() {
    using Choice = typename PackedPlan<Shape>::Choice;
    is_fixed_ =
        plan_.choice == Choice::by_lengths ? is_even_enough() : plan_.choice == Choice::fixed;
    if (!is_fixed_) {
      share_ = find_share<warp_size>(schedule_.team.divide(block_index()).quotient, schedule_.teams,
                                     schedule_.least_size(), problem_.batches, passes_of());
    }
    if (plan_.splits() && is_elected()) record().partitions = 0;
    __syncwarp();
  }

  /// Returns null after the last work.
  QK_DEVICE const Work* publish_next() {
    PackedWork& work = works_[cursor_.wait_until_empty()];
    const bool exists = next(work);
    cursor_.fill().arrive_as_warp();
    return exists ? &work : nullptr;
  }

  QK_DEVICE void publish_each() {
    publish_each([](const Work& /*work*/, int /*key_tiles*/) {});
  }

  /// Calls `load(work, key_tiles)` for each, once the other warps can see it.
  template <class Load>
  QK_DEVICE void publish_each(Load load) {
    begin();
#pragma unroll 1
    while (const Work* work = publish_next()) load(*work, uniform(work->key_tiles));
  }

 private:
  QK_DEVICE auto passes_of() const {
    return [this](int index) {
      return schedule_.passes_of(problem_, problem_.queries_of(index),
                                 problem_.most_keys_of(index));
    };
  }

  QK_DEVICE Partials& record() const { return parameters_.workspace.partials(block_index()); }

  /// For the fixed schedule.
  QK_DEVICE bool is_even_enough() const {
    int longest = 0;
    int sum = 0;
#pragma unroll 1
    for (int index = lane_index(); index < problem_.batches; index += warp_size) {
      const int key_tiles = plan_.key_tiles_of(problem_.most_keys_of(index));
      longest = max(longest, key_tiles);
      sum += key_tiles;
    }
    return plan_.prefers_fixed(__reduce_max_sync(~0U, longest), __reduce_add_sync(~0U, sum));
  }

  QK_DEVICE bool next_part(PassPart& part) {
    if (!is_fixed_) return share_.next(part, problem_.batches, schedule_.slack(), passes_of());
    part = plan_.fixed.part_of(block_index());
    return !std::exchange(has_begun_, true) && part.sequence < problem_.batches;
  }

  QK_DEVICE bool next(PackedWork& work) {
    for (PassPart part{}; next_part(part);) {
      bool exists = false;
      if (is_elected()) exists = describe(work, part);
      if (in_any_lane(exists)) return true;
    }
    if (is_elected()) work.key_tiles = 0;
    return false;
  }

  /// False if the block has nothing to do in this part.
  QK_DEVICE bool describe(PackedWork& work, PassPart part) const {
    const Sequence sequence = problem_.sequence(part.sequence);
    const int members = is_fixed_ ? 1 : schedule_.team.value();
    const int member = is_fixed_ ? 0 : schedule_.team.divide(block_index()).remainder;
    const PackedTile tile =
        schedule_.tile_of(sequence.queries, problem_.kv_heads, part.pass, member, members);
    if (tile.kv_head < 0) return false;
    work.sequence = sequence;
    work.kv_head = tile.kv_head;
    for (bool& finding : work.has_bad_page) finding = false;
    const int end_row =
        min(tile.first_row + Shape::queries, sequence.queries * schedule_.group.value());
    const auto seen_by = [&](int row) {
      return problem_.visible_keys(sequence, schedule_.group.divide(row).quotient);
    };
    KeyRange visible{};
    QK_UNROLL for (int block = 0; block < Shape::queries / block_queries; ++block) {
      const int first = tile.first_row + block * block_queries;
      const KeyRange of_first = seen_by(first);
      const KeyRange of_last = seen_by(min(first + block_queries, end_row) - 1);
      work.blocks[block] = {
          .first_row = first, .unmasked = {of_last.begin, of_first.end}, .scale = 1};
      visible = {block == 0 ? of_first.begin : visible.begin, of_last.end};
    }
    if (!take_keys(work, part, visible, problem_.live_keys(sequence))) return false;

    work.place = {.partitions = part.shares,
                  .rank = part.rank,
                  .sequence = sequence.index,
                  .query_offset = sequence.query_offset,
                  .kv_head = tile.kv_head,
                  .first_row = tile.first_row,
                  .rows = end_row - tile.first_row};
    work.place.use_stream_k_slots(block_index(), parameters_.workspace.blocks(), members,
                                  plan_.slot_rows);
    if (part.rank > 0) record() = work.place;
    return true;
  }

  QK_DEVICE bool take_keys(PackedWork& work, PassPart& part, KeyRange visible,
                           KeyRange live) const {
    constexpr unsigned keys = Shape::keys;
    const int first_key = static_cast<int>(visible.begin / keys * keys);
    const int tiles =
        static_cast<int>(ceil_div(static_cast<unsigned>(visible.end - first_key), keys));
    if (is_fixed_ && !plan_.fixed.cut(part, tiles, schedule_.overhead_steps)) return false;
    const auto key_at = [&](int step) {
      return first_key + schedule_.key_tile_at(step, part, tiles) * Shape::keys;
    };
    const KeyRange own{key_at(part.before), key_at(part.steps - part.after)};
    work.live_keys = live;
    work.first_key = own.begin;
    work.key_tiles = static_cast<int>((own.end - own.begin) / keys);
    work.checked_keys = {part.before == 0 ? live.begin : clamped(own.begin, live.begin, live.end),
                         part.after == 0 ? live.end : clamped(own.end, live.begin, live.end)};
    if (work.key_tiles == 0) work.drop_keys();
    return true;
  }

  const PackedParameters<Shape>& parameters_;
  const AttentionProblem& problem_;
  const PackedPlan<Shape>& plan_;
  const PackedSchedule<Shape>& schedule_;
  PackedWork* works_;
  Cursor<Shape::work_stages> cursor_;
  StreamKShare share_;
  bool is_fixed_ = false;
  bool has_begun_ = false;
};

}  // namespace quantkernels::gpu::hopper::attention
