// Split-KV scheduling, done without the host knowing any sequence's length.
//
// A stream is one KV head and one of the row tiles that run side by side. Neighbouring blocks take
// the same keys in different streams, and so read the same pages at about the same time.
//
// With `is_even`, as in Stream-K, all sequences' tiles of keys are laid end to end and each of a
// stream's blocks takes an equal share, so at most its first and last sequence are split. Otherwise
// each sequence has its own blocks, and its partitions depend on its lengths alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "gpu/arch/launch.hpp"
#include "gpu/common/split_kv.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::decode {

/// What a schedule needs to know of a kernel.
struct KernelSizes {
  int rows;
  int keys;
  int value_size;
  int resident_blocks;  ///< On the whole device
};

struct Schedule {
  /// Starting and ending a partition takes about as long as a tile of keys.
  static constexpr int overhead_tiles = 1;
  static constexpr int least_even_share = 1 + overhead_tiles;
  /// Limits to a sequence's partitions without `is_even`. The last bounds its workspace.
  static constexpr int least_partition_keys = 512;
  static constexpr int most_partitions_of_any = 32;
  static constexpr int most_sequence_bytes = 1 << 19;

  Schedule(const AttentionProblem& problem, const KernelSizes& kernel)
      : group(problem.heads / problem.kv_heads), kv_heads(problem.kv_heads) {
    const bool is_decoding = problem.queries <= max_decode_queries;
    const int most_rows = group.value() * problem.queries;
    const int most_keys = most_live_keys(problem, problem.queries, problem.keys);
    const int most_tiles = ceil_div(most_keys, kernel.keys) + overhead_tiles;
    // Even shares must all be in one launch. There are no more streams than heads.
    is_even = is_decoding && !problem.batch_invariant && most_tiles > least_even_share &&
              problem.heads <= max_blocks;
    side_tiles = ceil_div(group.value() * (is_even ? typical_queries(problem) : 1), kernel.rows);
    streams = DivisorOf<std::int32_t>(side_tiles * problem.kv_heads);
    const int passes = ceil_div(ceil_div(most_rows, kernel.rows), side_tiles);

    if (is_even) {
      const std::int64_t useful =
          ceil_div(std::int64_t{problem.batches} * passes * most_tiles, least_even_share);
      shares = static_cast<int>(
          std::clamp<std::int64_t>(kernel.resident_blocks / streams.value(), 1, useful));
      blocks = std::int64_t{shares} * streams.value();
      slot_rows = std::min(most_rows, kernel.rows);
      partial_rows = shares > 1 ? 2 * blocks * slot_rows : 0;
      return;
    }
    const auto affordable = most_sequence_bytes / (std::int64_t{problem.heads} *
                                                   SplitKvWorkspace::row_bytes(problem.value_size));
    most_partitions =
        is_decoding ? std::clamp(static_cast<int>(affordable), 1, most_partitions_of_any) : 1;
    const int partitions = own_partitions(most_keys, 1);
    const int slots = partitions > 1 ? std::min(partitions * problem.queries, most_partitions) : 0;
    shares = std::max(slots, passes);
    blocks = std::int64_t{problem.batches} * shares * streams.value();
    slot_rows = slots * group.value();
    partial_rows = std::int64_t{problem.batches} * problem.kv_heads * slot_rows;
  }

  /// The tokens of a mixed batch say nothing of its decoding sequences.
  static int typical_queries(const AttentionProblem& problem) {
    return problem.most_queries <= max_decode_queries ? 1 : problem.typical().queries;
  }

  /// Of a sequence with at most these lengths.
  static int most_live_keys(const AttentionProblem& problem, int queries, int keys) {
    const int window = problem.is_top_left ? problem.window_right : problem.window_left;
    const int chunks = problem.has_chunks ? 2 * problem.chunk_size.value() : unbounded_window;
    return std::min(keys, queries + std::min(window, chunks));
  }

  QK_HOST_DEVICE int own_partitions(int keys, int queries) const {
    return std::max(1, std::min(keys / least_partition_keys, most_partitions / queries));
  }

  QK_HOST_DEVICE bool splits() const { return partial_rows > 0; }

  static std::size_t max_workspace_bytes(const AttentionProblem& problem,
                                         const KernelSizes& kernel) {
    const std::int64_t heads = problem.heads;
    const std::int64_t row_bytes =
        SplitKvWorkspace::row_bytes(std::min(problem.value_size, kernel.value_size));
    if (problem.batch_invariant) {
      const std::int64_t rows = std::min<std::int64_t>(heads * most_partitions_of_any,
                                                       most_sequence_bytes / sizeof(float));
      const auto bytes = std::min<std::int64_t>(rows * row_bytes, +most_sequence_bytes);
      const bool splits = problem.keys >= 2 * least_partition_keys;
      return splits ? problem.batches * (bytes + rows * sizeof(Partials)) : 0;
    }
    const std::int64_t rows = heads * std::min(problem.queries, +max_decode_queries);
    return kernel.resident_blocks *
           (sizeof(Partials) + 2 * std::min<std::int64_t>(rows, kernel.rows) * row_bytes);
  }

  DivisorOf<std::int32_t> group;  ///< The heads of a GQA group
  bool is_even;
  int side_tiles;
  DivisorOf<std::int32_t> streams;
  DivisorOf<std::int32_t> kv_heads;
  int shares;  ///< A stream's blocks: all of them if `is_even`, or else a sequence's.
  int most_partitions = 1;
  int slot_rows;  ///< Workspace rows of a partition if `is_even`, else of a sequence's KV head.
  std::int64_t blocks;
  std::int64_t partial_rows;
};

struct Parameters {
  AttentionProblem problem;
  Schedule schedule;
  SplitKvWorkspace workspace;
  std::int64_t first_block;  ///< This launch's, among the schedule's.
  // Whether every row is whole, aligned vectors: of 8 elements, and of 16 bytes.
  bool has_aligned_queries;
  bool has_aligned_cache;
  bool reads_cache_once;  ///< Whether a typical sequence has one tile of rows.
  bool has_fine_scales;   ///< Whether a scale of K or V may change along a sequence.
  bool has_only_kv_lengths;
  IndexErrorFlag index_error;
};

}  // namespace quantkernels::gpu::portable::decode
