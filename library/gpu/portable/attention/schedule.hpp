// Which rows and keys each block of the portable attention kernels takes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "gpu/arch/thread.hpp"
#include "gpu/common/split_kv.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::attention {

/// A block's work: packed rows of one sequence's GQA group, and one partition of their keys.
struct QueryTile {
  /// Unmasked for all rows. May end before it begins. Aligned, so that the main loop reads it in
  /// one load.
  alignas(8) KeyRange unmasked_keys;
  KeyRange keys;  ///< Those of the partition that are unmasked for some row.
  Sequence sequence;
  DivisorOf<int> group;
  int kv_head;
  int first_query;
  int first_member;  ///< Of the group. With `first_query`, it names the first row.
  int rows;          ///< 0 for a block with nothing to do.
  int partitions;
  int rank;
  int partial_row;  ///< The first in the workspace, if there are several partitions.

  /// Rows past the end repeat the last.
  QK_DEVICE LogitRow row(int index) const {
    const auto [query, head] = packed_row(group, kv_head, first_member + std::min(index, rows - 1));
    return {first_query + query, head};
  }
};

/// Tiles of rows are numbered through the batch as slots. With varlen, sequence i's begin at
/// `cu_seqlens_q[i] * group / tile_rows + i`, so the slots grow with the tokens and not with the
/// longest sequence. The last slot runs first, because under a causal mask it takes longest.
///
/// Consecutive blocks interleave a few GQA groups, then go through the slots, so that K and V stay
/// in L2. Where blocks go round-robin to chiplets, a group stays on its chiplet.
///
/// With split-KV that order repeats for each partition. A tile takes as many of them as its own
/// keys are worth. Each has a workspace row for every KV head, token and member of the group.
class Schedule {
 public:
  static constexpr int least_partition_keys = 256;

  Schedule(const AttentionProblem& problem, int tile_rows, int chiplets, int partitions)
      : group_(problem.heads / problem.kv_heads),
        wide_group_(group_.value()),
        interleaved_(groups_at_once(problem, chiplets)),
        tiles_(tiles_of(problem, problem.queries, tile_rows)),
        slots_(slots(problem, tile_rows)),
        partition_blocks_(slots_.value() * problem.kv_heads),
        partitions_(partitions),
        is_varlen_(slots_.value() / problem.batches < tiles_.value()) {}

  /// Of one GQA group.
  static std::int64_t tiles_of(const AttentionProblem& problem, std::int64_t queries,
                               int tile_rows) {
    return ceil_div(queries * (problem.heads / problem.kv_heads), tile_rows);
  }

  static std::int64_t slots(const AttentionProblem& problem, int tile_rows) {
    const std::int64_t each = tiles_of(problem, problem.queries, tile_rows);
    const std::int64_t rows = std::int64_t{problem.query_tokens} * problem.heads / problem.kv_heads;
    const std::int64_t varlen = rows / tile_rows + problem.batches;
    const bool is_fewer = problem.cu_seqlens_q.is_present() && varlen / problem.batches < each;
    return is_fewer ? varlen : problem.batches * each;
  }

  /// Those that the workspace has rows for.
  QK_HOST_DEVICE static std::int64_t tokens(const AttentionProblem& problem) {
    return numbers_tokens_as_q(problem) ? problem.query_tokens
                                        : std::int64_t{problem.batches} * problem.queries;
  }

  const DivisorOf<int>& group() const { return group_; }
  QK_HOST_DEVICE bool splits() const { return partitions_ > 1; }
  QK_HOST_DEVICE std::int64_t blocks() const { return partition_blocks_.value() * partitions_; }

  template <int tile_rows, int tile_keys>
  QK_DEVICE QueryTile tile(const AttentionProblem& problem, std::int64_t block) const {
    const auto [rank, in_partition] = partition_blocks_.divide(block);
    const auto [of_group, group_in_set] = interleaved_.divide(in_partition);
    const auto [set, from_last] = slots_.divide(of_group);
    const auto [index, row_tile] = locate<tile_rows>(problem, slots_.value() - 1 - from_last);

    QueryTile tile{};
    const std::int64_t first_row = row_tile * tile_rows;
    const std::int64_t rows_left = problem.queries_of(index) * wide_group_.value() - first_row;
    if (row_tile < 0 || rows_left <= 0) return tile;
    const auto [first_query, first_member] = wide_group_.divide(first_row);
    tile.sequence = problem.sequence(index);
    tile.group = group_;
    tile.kv_head = static_cast<int>(set * interleaved_.value() + group_in_set);
    tile.first_query = static_cast<int>(first_query);
    tile.first_member = static_cast<int>(first_member);
    tile.rows = clamped(rows_left, 0, tile_rows);
    const KeyRange of_first = problem.visible_keys(tile.sequence, tile.first_query);
    const KeyRange of_last = problem.visible_keys(tile.sequence, tile.row(tile_rows - 1).query);
    tile.keys = {of_first.begin, of_last.end};
    tile.unmasked_keys = {of_last.begin, of_first.end};
    tile.partitions = 1;
    tile.rank = static_cast<int>(rank);
    if (splits()) take_partition<tile_keys>(problem, tile);
    return tile;
  }

  /// What the merge kernel needs to know of a block.
  QK_DEVICE static Partials partials(const AttentionProblem& problem, const QueryTile& tile) {
    const std::int64_t stride = tokens(problem) * problem.heads;
    const std::int64_t first = tile.partial_row - tile.rank * stride;
    return {.partitions = tile.rows > 0 && tile.rank > 0 ? tile.partitions : 0,
            .rank = tile.rank,
            .sequence = tile.sequence.index,
            .query_offset = tile.sequence.query_offset + tile.first_query,
            .kv_head = tile.kv_head,
            .first_row = tile.first_member,
            .rows = tile.rows,
            .first = first,
            .base = first,
            .stride = stride};
  }

 private:
  struct Slot {
    int sequence;
    std::int64_t row_tile;  ///< It may lie outside the sequence.
  };

  /// The more there are, the fewer long tiles start late.
  static int groups_at_once(const AttentionProblem& problem, int chiplets) {
    constexpr std::int64_t cache_bytes = 16 << 20;
    constexpr int most = 64;
    const std::int64_t group_bytes = std::int64_t{problem.keys} * size_of(problem.value_type) *
                                     (problem.head_size + problem.value_size);
    const int least = std::gcd(problem.kv_heads, chiplets);
    int groups = most;
    while (groups > least &&
           (problem.kv_heads % groups != 0 || groups * group_bytes > cache_bytes)) {
      groups -= least;
    }
    return groups;
  }

  /// Otherwise the workspace gives each sequence `problem.queries` tokens.
  QK_HOST_DEVICE static bool numbers_tokens_as_q(const AttentionProblem& problem) {
    return problem.cu_seqlens_q.is_present() &&
           problem.query_tokens < std::int64_t{problem.batches} * problem.queries;
  }

  template <int tile_rows>
  QK_DEVICE Slot locate(const AttentionProblem& problem, std::int64_t slot) const {
    if (!is_varlen_) {
      const auto [sequence, row_tile] = tiles_.divide(slot);
      return {static_cast<int>(sequence), row_tile};
    }
    const auto tiles_before = [&](std::int64_t token) {
      return clamped(token, 0, problem.query_tokens) * wide_group_.value() / tile_rows;
    };
    const auto first_slot = [&](int sequence) {
      return tiles_before(problem.cu_seqlens_q.at(sequence)) + sequence;
    };
    // A sequence's first slot exceeds its index by at most all the tokens' tiles.
    int sequence = clamped(slot - tiles_before(problem.query_tokens), 0, problem.batches);
    for (int end = clamped(slot + 1, 0, problem.batches); end - sequence > 1;) {
      const int middle = sequence + (end - sequence) / 2;
      (first_slot(middle) <= slot ? sequence : end) = middle;
    }
    return {sequence, slot - first_slot(sequence)};
  }

  /// Partitions meet at the edges of tiles of keys, so that they need no mask of their own.
  template <int tile_keys>
  QK_DEVICE void take_partition(const AttentionProblem& problem, QueryTile& tile) const {
    const auto [begin, end] = tile.keys;
    const int start = begin / tile_keys * tile_keys;
    const int share =
        std::max(round_up(ceil_div(end - start, partitions_), tile_keys), +least_partition_keys);
    static_assert(least_partition_keys % tile_keys == 0);
    tile.partitions = std::max(ceil_div(end - start, share), 1);
    if (tile.rank >= tile.partitions) {
      tile.rows = 0;
      return;
    }
    const int first_key = start + tile.rank * share;
    tile.keys = {std::max(first_key, begin), std::min(first_key + share, end)};

    const int first_token = numbers_tokens_as_q(problem) ? tile.sequence.query_offset
                                                         : tile.sequence.index * problem.queries;
    const int plane = tile.rank * problem.kv_heads + tile.kv_head;
    const int token = plane * static_cast<int>(tokens(problem)) + first_token + tile.first_query;
    tile.partial_row = token * group_.value() + tile.first_member;
  }

  DivisorOf<int> group_;
  Divisor wide_group_;  ///< The same, since a sequence's rows may not fit an int.
  Divisor interleaved_;
  Divisor tiles_;  ///< Of the longest sequence.
  Divisor slots_;
  Divisor partition_blocks_;
  int partitions_;  ///< The most that a tile may have.
  bool is_varlen_;
};

}  // namespace quantkernels::gpu::portable::attention
