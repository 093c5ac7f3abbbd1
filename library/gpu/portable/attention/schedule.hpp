// Which queries each block of the portable attention kernel takes.
#pragma once

#include <cstdint>
#include <numeric>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "gpu/arch/thread.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::attention {

/// A block's queries, all of one head and sequence.
struct QueryTile {
  Sequence sequence;
  int head;
  int kv_head;
  int first;
  int rows;                ///< 0 for a block with nothing to do.
  KeyRange keys;           ///< Unmasked for some row.
  KeyRange unmasked_keys;  ///< Unmasked for all rows. May end before it begins.

  /// Rows past the end repeat the last.
  QK_DEVICE int query(int row) const { return first + (row < rows ? row : rows - 1); }
};

/// Tiles of queries are numbered through the batch as slots. With varlen, sequence i's begin at
/// `cu_seqlens_q[i] / tile_rows + i`, so the slots grow with the tokens and not with the longest
/// sequence. The last slot runs first, because under a causal mask it takes longest.
///
/// Consecutive blocks interleave a few GQA groups, then go through their heads, then the slots, so
/// that K and V stay in L2. Where blocks go round-robin to chiplets, a group stays on its chiplet.
class Schedule {
 public:
  Schedule(const AttentionProblem& problem, int tile_rows, int chiplets)
      : interleaved_(groups_at_once(problem, chiplets)),
        group_(problem.heads / problem.kv_heads),
        tiles_(ceil_div(problem.queries, tile_rows)) {
    const std::int64_t dense = problem.batches * tiles_.value();
    const std::int64_t varlen = problem.query_tokens / tile_rows + problem.batches;
    is_varlen_ = problem.cu_seqlens_q.is_present() && varlen < dense;
    slots_ = Divisor(is_varlen_ ? varlen : dense);
  }

  QK_HOST_DEVICE std::int64_t blocks(const AttentionProblem& problem) const {
    return slots_.value() * problem.heads;
  }

  template <int tile_rows>
  QK_DEVICE QueryTile tile(const AttentionProblem& problem, std::int64_t block) const {
    const auto [in_group, group_in_set] = interleaved_.divide(block);
    const auto [of_group, member] = group_.divide(in_group);
    const auto [set, from_last] = slots_.divide(of_group);
    const auto [index, row_tile] = locate<tile_rows>(problem, slots_.value() - 1 - from_last);

    QueryTile tile{};
    const int queries = problem.queries_of(index);
    if (row_tile < 0 || row_tile >= ceil_div(queries, tile_rows)) return tile;
    tile.sequence = problem.sequence(index);
    tile.kv_head = static_cast<int>(set * interleaved_.value() + group_in_set);
    tile.head = tile.kv_head * static_cast<int>(group_.value()) + static_cast<int>(member);
    tile.first = row_tile * tile_rows;
    tile.rows = queries - tile.first < tile_rows ? queries - tile.first : tile_rows;
    const KeyRange of_first = problem.visible_keys(tile.sequence, tile.first);
    const KeyRange of_last = problem.visible_keys(tile.sequence, tile.first + tile.rows - 1);
    tile.keys = {of_first.begin, of_last.end};
    tile.unmasked_keys = {of_last.begin, of_first.end};
    return tile;
  }

 private:
  struct Slot {
    int sequence;
    int row_tile;  ///< It may lie outside the sequence.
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

  template <int tile_rows>
  QK_DEVICE Slot locate(const AttentionProblem& problem, std::int64_t slot) const {
    if (!is_varlen_) {
      const auto [sequence, row_tile] = tiles_.divide(slot);
      return {static_cast<int>(sequence), static_cast<int>(row_tile)};
    }
    const auto first_slot = [&](int sequence) {
      const std::int64_t given = problem.cu_seqlens_q.at(sequence);
      const int token =
          given < problem.query_tokens ? static_cast<int>(given) : problem.query_tokens;
      return (given < 0 ? 0 : token / tile_rows) + sequence;
    };
    // A sequence's first slot exceeds its index by at most all the tokens' tiles.
    const auto wanted = static_cast<int>(slot);
    const int earliest = wanted - problem.query_tokens / tile_rows;
    int sequence = earliest > 0 ? earliest : 0;
    for (int end = wanted < problem.batches ? wanted + 1 : problem.batches; end - sequence > 1;) {
      const int middle = sequence + (end - sequence) / 2;
      (first_slot(middle) <= wanted ? sequence : end) = middle;
    }
    return {sequence, wanted - first_slot(sequence)};
  }

  Divisor interleaved_;
  Divisor group_;
  Divisor tiles_;  ///< Of the longest sequence.
  Divisor slots_;
  bool is_varlen_;
};

}  // namespace quantkernels::gpu::portable::attention
