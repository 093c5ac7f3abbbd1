// Finds the split-KV partitions that a Schedule gives to one block.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/arch/thread.hpp"
#include "gpu/common/share_search.hpp"
#include "gpu/portable/decode/schedule.hpp"

namespace quantkernels::gpu::portable::decode {

/// Some keys of one sequence and KV head, for one tile of rows.
struct Partition {
  Sequence sequence;
  KeyRange keys;
  Partials place;  ///< Which rows they are, even if the partition is the only one.
};

template <class Shape>
class BlockPartitions {
  using Count = std::int64_t;

 public:
  QK_DEVICE explicit BlockPartitions(const Parameters& parameters)
      : problem_(parameters.problem),
        schedule_(parameters.schedule),
        has_only_kv_lengths_(parameters.has_only_kv_lengths),
        block_(parameters.first_block + block_index()) {
    if (!schedule_.is_even) return;
    share_ = find_share<Shape::wave_size>(schedule_.streams.divide(block_index()).quotient,
                                          schedule_.shares, Schedule::least_even_share,
                                          problem_.batches, passes_of());
  }

  QK_DEVICE Count block() const { return block_; }

  /// The whole block calls it. False when there are no more.
  QK_DEVICE bool next(Partition& partition) {
    return schedule_.is_even ? next_of_share(partition) : next_of_own(partition);
  }

 private:
  QK_DEVICE int row_tiles_of(int queries) const {
    return (queries * schedule_.group.value() + Shape::rows - 1) / Shape::rows;
  }
  QK_DEVICE static int tiles_of(unsigned keys) { return (keys + Shape::keys - 1) / Shape::keys; }

  QK_DEVICE auto passes_of() const {
    return [this](int index) -> Passes {
      int queries = problem_.queries;
      KeyRange live{};
      if (has_only_kv_lengths_) {
        live = problem_.visible_keys</*takes_chunks=*/false>(problem_.sequence_by_kv_length(index),
                                                             0, queries - 1);
      } else {
        queries = problem_.queries_of(index);
        live = problem_.live_keys(problem_.sequence_like(queries, problem_.most_keys_of(index)));
      }
      const int row_tiles = row_tiles_of(queries);
      const int side = schedule_.side_tiles;
      return {row_tiles <= side ? std::min(row_tiles, 1) : ceil_div(row_tiles, side),
              tiles_of(live.end - live.begin) + Schedule::overhead_tiles};
    };
  }

  QK_DEVICE bool next_of_share(Partition& partition) {
    const auto [side, kv_head] =
        schedule_.kv_heads.divide(schedule_.streams.divide(block_index()).remainder);
    for (PassPart part{}; share_.next(part, problem_.batches, 0, passes_of());) {
      partition.sequence = has_only_kv_lengths_ ? problem_.sequence_by_kv_length(part.sequence)
                                                : problem_.sequence(part.sequence);
      const int row_tile = part.pass * schedule_.side_tiles + side;
      if (row_tile >= row_tiles_of(partition.sequence.queries)) continue;

      constexpr int overhead = Schedule::overhead_tiles;
      partition.keys =
          part_of(problem_.live_keys(partition.sequence), std::max(part.before - overhead, 0),
                  std::max(part.steps - part.after - overhead, 0));
      partition.place = rows_of(partition.sequence, kv_head, row_tile, part.shares, part.rank);
      partition.place.use_stream_k_slots(block_, schedule_.blocks, schedule_.streams.value(),
                                         schedule_.slot_rows);
      return true;
    }
    return false;
  }

  QK_DEVICE bool next_of_own(Partition& partition) {
    if (has_begun_) return false;
    has_begun_ = true;
    const Count slots = Count{schedule_.shares} * schedule_.side_tiles;
    const Count sequence_slot = block_ / problem_.kv_heads;
    const int slot = static_cast<int>(sequence_slot % slots);
    partition.sequence = problem_.sequence(static_cast<int>(sequence_slot / slots));
    const Sequence& sequence = partition.sequence;
    if (sequence.queries == 0) return false;
    const KeyRange live = problem_.live_keys(sequence);
    const int row_tiles = row_tiles_of(sequence.queries);
    const int partitions = schedule_.own_partitions(live.end - live.begin, sequence.queries);
    const int rank = slot / row_tiles;
    if (rank >= partitions) return false;

    // Under a causal mask the last rows take longest, so they come first.
    Partials& place = partition.place;
    place = rows_of(sequence, static_cast<int>(block_ % problem_.kv_heads),
                    row_tiles - 1 - slot % row_tiles, partitions, rank);
    place.first = place.base =
        (Count{sequence.index} * problem_.kv_heads + place.kv_head) * schedule_.slot_rows +
        place.first_row;
    place.stride = sequence.queries * schedule_.group.value();
    const int tiles = tiles_of(live.end - live.begin);
    partition.keys = part_of(live, tiles * rank / partitions, tiles * (rank + 1) / partitions);
    if (sequence.queries > max_decode_queries) {
      partition.keys =
          problem_.visible_keys(sequence, schedule_.group.divide(place.first_row).quotient,
                                schedule_.group.divide(place.first_row + place.rows - 1).quotient);
    }
    return true;
  }

  QK_DEVICE static KeyRange part_of(KeyRange keys, int first_tile, int end_tile) {
    return {std::min(keys.begin + first_tile * Shape::keys, keys.end),
            std::min(keys.begin + end_tile * Shape::keys, keys.end)};
  }

  QK_DEVICE Partials rows_of(const Sequence& sequence, int kv_head, int row_tile, int partitions,
                             int rank) const {
    Partials place{};
    place.partitions = partitions;
    place.rank = rank;
    place.sequence = sequence.index;
    place.query_offset = sequence.query_offset;
    place.kv_head = kv_head;
    place.first_row = row_tile * Shape::rows;
    place.rows =
        std::min(sequence.queries * schedule_.group.value() - place.first_row, +Shape::rows);
    return place;
  }

  const AttentionProblem& problem_;
  const Schedule& schedule_;
  bool has_only_kv_lengths_;
  Count block_;
  StreamKShare share_;
  bool has_begun_ = false;
};

}  // namespace quantkernels::gpu::portable::decode
