// Finds the split-KV partitions that a Schedule gives to one block.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/arch/thread.hpp"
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
        block_(parameters.first_block + block_index()) {
    if (schedule_.is_even) find_share();
  }

  QK_DEVICE Count block() const { return block_; }

  /// The whole block calls it. False when there are no more.
  QK_DEVICE bool next(Partition& partition) {
    return schedule_.is_even ? next_of_share(partition) : next_of_own(partition);
  }

 private:
  struct Work {
    int row_tiles;
    int passes;  ///< Through the keys, by each stream.
    int steps;   ///< Of one pass.
    QK_DEVICE Count size() const { return Count{passes} * steps; }
  };

  struct Scan {
    Count before;  ///< The sum over the lower lanes.
    Count total;
  };

  QK_DEVICE static Scan scan(Count value) {
    Scan sums{0, value};
    QK_UNROLL for (int mask = 1; mask < Shape::wave_size; mask *= 2) {
      const auto low = shuffle_xor(static_cast<std::uint32_t>(sums.total), mask);
      const auto high = shuffle_xor(static_cast<std::uint32_t>(sums.total >> 32), mask);
      const Count other = Count{high} << 32 | low;
      if ((Shape::lane() & mask) != 0) sums.before += other;
      sums.total += other;
    }
    return sums;
  }

  QK_DEVICE int row_tiles_of(int queries) const {
    return (queries * schedule_.group.value() + Shape::rows - 1) / Shape::rows;
  }
  QK_DEVICE static int tiles_of(unsigned keys) { return (keys + Shape::keys - 1) / Shape::keys; }

  /// Every block asks this of every sequence, so it leaves out the checks of `sequence`. They could
  /// only take keys away.
  QK_DEVICE Work work_of(int index) const {
    const int queries = problem_.queries_of(index);
    std::int64_t length = problem_.keys;
    if (problem_.kv_lengths.is_present()) {
      length = problem_.kv_lengths.at(index);
    } else if (problem_.cu_seqlens_k.is_present()) {
      length = static_cast<std::uint32_t>(problem_.cu_seqlens_k.at(index + 1)) -
               static_cast<std::uint32_t>(problem_.cu_seqlens_k.at(index));
    }
    const int keys = std::min<unsigned>(static_cast<unsigned>(length), problem_.keys);
    const int row_tiles = row_tiles_of(queries);
    const int side = schedule_.side_tiles;
    return {row_tiles, row_tiles <= side ? std::min(row_tiles, 1) : ceil_div(row_tiles, side),
            tiles_of(Schedule::live_keys(problem_, queries, keys)) + Schedule::overhead_tiles};
  }

  /// Searches for the start of the block's share. Each lane sums a range of sequences.
  QK_DEVICE void find_share() {
    int range = problem_.batches;
#pragma unroll 1
    do {
      const int end = std::min(index_ + range, problem_.batches);
      range = ceil_div(range, Shape::wave_size);
      const int first = index_ + Shape::lane() * range;
      Count size = 0;
#pragma unroll 1
      for (int index = first; index < std::min(first + range, end); ++index) {
        size += work_of(index).size();
      }
      const auto [before, total] = scan(size);
      if (share_size_ == 0) {
        share_size_ = std::max<Count>((total + schedule_.shares - 1) / schedule_.shares,
                                      +Schedule::least_even_share);
        position_ = -schedule_.streams.divide(block_index()).quotient * share_size_;
      }
      // One scan gives both the size of the ranges that end before the share, and their number.
      constexpr int most_lanes = 128;
      const Count passed = scan(position_ + before + size <= 0 ? size * most_lanes + 1 : 0).total;
      position_ += passed / most_lanes;
      index_ = std::min(index_ + static_cast<int>(passed % most_lanes) * range, problem_.batches);
    } while (range > 1);
  }

  QK_DEVICE bool next_of_share(Partition& partition) {
    const auto [side, kv_head] =
        schedule_.kv_heads.divide(schedule_.streams.divide(block_index()).remainder);
    while (index_ < problem_.batches && position_ < share_size_) {
      const int index = index_;
      const Work work = work_of(index);
      const int row_tile = pass_ * schedule_.side_tiles + side;
      const Count start = position_;
      if (work.passes > 0) position_ += work.steps;
      if (++pass_ >= work.passes) {
        pass_ = 0;
        ++index_;
      }
      if (position_ <= 0 || row_tile >= work.row_tiles) continue;

      // A pass has fewer than 2^30 steps, so a longer share acts like one of that length.
      const int length = static_cast<int>(std::min<Count>(share_size_, 1 << 30));
      const int done = static_cast<int>(std::max<Count>(-start, 0));
      const int left = static_cast<int>(std::max<Count>(position_ - share_size_, 0));
      constexpr int overhead = Schedule::overhead_tiles;
      partition.sequence = problem_.sequence(index);
      partition.keys = part_of(problem_.live_keys(partition.sequence), std::max(done - overhead, 0),
                               std::max(work.steps - left - overhead, 0));
      const auto shares_in = [&](int steps) {
        return steps <= length ? std::min(steps, 1) : ceil_div(steps, length);
      };
      const int rank = shares_in(done);
      const Count leader = block_ - Count{rank} * schedule_.streams.value();
      partition.place =
          rows_of(partition.sequence, kv_head, row_tile, rank + 1 + shares_in(left), rank);
      partition.place.first = (schedule_.blocks + leader) * schedule_.slot_rows;
      partition.place.base = leader * schedule_.slot_rows;
      partition.place.stride = Count{schedule_.streams.value()} * schedule_.slot_rows;
      return true;
    }
    return false;
  }

  QK_DEVICE bool next_of_own(Partition& partition) {
    if (pass_++ > 0) return false;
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
  Count block_;
  Count share_size_ = 0;
  Count position_ = 0;  ///< Where the next pass starts, counted from the start of the share.
  int index_ = 0;       ///< Its sequence.
  int pass_ = 0;
};

}  // namespace quantkernels::gpu::portable::decode
