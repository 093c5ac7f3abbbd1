// Split-KV scheduling, done without the host knowing any sequence's length.
//
// A stream is one KV head and one of the row tiles that run side by side. Neighbouring blocks take
// the same keys in different streams, and so read the same pages at about the same time.
//
// With `is_even`, as in Stream-K, all sequences' tiles of keys are laid end to end and each of a
// stream's blocks takes an equal share, so at most its first and last sequence are split. Otherwise
// each sequence has its own blocks, and its partitions depend on its lengths alone.
//
// A partition that is not a whole sequence leaves a partial result in the workspace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "gpu/arch/launch.hpp"
#include "gpu/common/attention_output.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::decode {

/// A partial row is one of these with its max and sum, and then its normalised output.
struct alignas(16) PartialVector : OutputVector {};

/// What a schedule needs to know of a kernel.
struct KernelSizes {
  int rows;
  int keys;
  int value_size;
  int resident_blocks;  ///< On the whole device
};

/// Where the partial results of one tile of rows lie. Each partition but the first stores a copy,
/// from which its block of the merge kernel learns what to merge.
struct alignas(16) Partials {
  int partitions;  ///< 0 if the block has nothing to merge.
  int rank;
  int sequence;
  int query_offset;
  int kv_head;
  int first_row;
  int rows;
  std::int64_t first;  ///< The first partition's first row in the workspace.
  std::int64_t base;   ///< Another partition's is `base + rank × stride`.
  std::int64_t stride;

  QK_HOST_DEVICE std::int64_t start_of(int partition) const {
    return partition == 0 ? first : base + partition * stride;
  }
};

struct Schedule {
  /// Starting and ending a partition takes about as long as a tile of keys.
  static constexpr int overhead_tiles = 1;
  static constexpr int least_even_share = 1 + overhead_tiles;
  /// Limits to a sequence's partitions without `is_even`. The last bounds its workspace.
  static constexpr int least_partition_keys = 512;
  static constexpr int most_partitions_of_any = 32;
  static constexpr int most_sequence_floats = 1 << 17;

  Schedule(const AttentionProblem& problem, const KernelSizes& kernel)
      : group(problem.heads / problem.kv_heads),
        row_floats(row_floats_of(problem.value_size)),
        kv_heads(problem.kv_heads) {
    const bool is_decoding = problem.queries <= max_decode_queries;
    const int most_rows = group.value() * problem.queries;
    const int most_keys = live_keys(problem, problem.queries, problem.keys);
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
    const auto affordable = most_sequence_floats / (std::int64_t{problem.heads} * row_floats);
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

  /// A sequence's queries see at most this many of its keys.
  QK_HOST_DEVICE static int live_keys(const AttentionProblem& problem, int queries, int keys) {
    return std::min(keys,
                    queries + (problem.is_top_left ? problem.window_right : problem.window_left));
  }

  QK_HOST_DEVICE int own_partitions(int keys, int queries) const {
    return std::max(1, std::min(keys / least_partition_keys, most_partitions / queries));
  }

  QK_HOST_DEVICE bool splits() const { return partial_rows > 0; }

  /// The workspace has each block's Partials, and then the rows.
  std::size_t workspace_bytes() const {
    return splits() ? blocks * sizeof(Partials) + partial_rows * row_floats * sizeof(float) : 0;
  }

  static std::size_t max_workspace_bytes(const AttentionProblem& problem,
                                         const KernelSizes& kernel) {
    const std::int64_t heads = problem.heads;
    const std::int64_t row_bytes =
        row_floats_of(std::min(problem.value_size, kernel.value_size)) * sizeof(float);
    if (problem.batch_invariant) {
      const std::int64_t rows =
          std::min<std::int64_t>(heads * most_partitions_of_any, most_sequence_floats);
      const auto bytes =
          std::min<std::int64_t>(rows * row_bytes, most_sequence_floats * sizeof(float));
      const bool splits = problem.keys >= 2 * least_partition_keys;
      return splits ? problem.batches * (bytes + rows * sizeof(Partials)) : 0;
    }
    const std::int64_t rows = heads * std::min(problem.queries, +max_decode_queries);
    return kernel.resident_blocks *
           (sizeof(Partials) + 2 * std::min<std::int64_t>(rows, kernel.rows) * row_bytes);
  }

  DivisorOf<std::int32_t> group;  ///< The heads of a GQA group
  int row_floats;                 ///< Of a partial row
  bool is_even;
  int side_tiles;
  DivisorOf<std::int32_t> streams;
  DivisorOf<std::int32_t> kv_heads;
  int shares;  ///< A stream's blocks: all of them if `is_even`, or else a sequence's.
  int most_partitions = 1;
  int slot_rows;  ///< Workspace rows of a partition if `is_even`, else of a sequence's KV head.
  std::int64_t blocks;
  std::int64_t partial_rows;

 private:
  static int row_floats_of(int value_size) {
    return OutputVector::size + round_up(value_size, +OutputVector::size);
  }
};

struct Parameters {
  AttentionProblem problem;
  Schedule schedule;
  void* workspace;
  std::int64_t first_block;  ///< This launch's, among the schedule's.
  // Whether every row is whole, aligned vectors: of 8 elements, and of 16 bytes.
  bool has_aligned_queries;
  bool has_aligned_cache;
  bool reads_cache_once;  ///< Whether a typical sequence has one tile of rows.
  bool has_fine_scales;   ///< Whether a scale of K or V may change along a sequence.
  IndexErrorFlag index_error;

  QK_HOST_DEVICE Partials* partials() const { return static_cast<Partials*>(workspace); }
  QK_HOST_DEVICE PartialVector* partial_row(std::int64_t row) const {
    return reinterpret_cast<PartialVector*>(partials() + schedule.blocks) +
           row * (schedule.row_floats / OutputVector::size);
  }
};

}  // namespace quantkernels::gpu::portable::decode
