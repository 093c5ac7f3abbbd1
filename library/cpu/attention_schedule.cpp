#include "cpu/attention_schedule.hpp"

#include <algorithm>

#include "numerics/integers.hpp"

namespace quantkernels::cpu {
namespace {

// Splitting changes the rounding, so it is decided by the shape alone.
int choose_keys_per_split(const AttentionProblem& problem) {
  constexpr int enough_pieces = 64;
  constexpr int fewest_keys = 512;
  constexpr int most_partial_rows = 4096;  // 8 MB at the largest value size.
  const int wanted =
      std::min({ceil_div(enough_pieces, problem.batches), problem.keys / fewest_keys,
                most_partial_rows / problem.batches / problem.heads / problem.queries});
  const int keys = ceil_div(problem.keys, std::max(wanted, 1));
  return round_up(std::max(keys, 1), attention_scale_block);
}

/// Into how many parts each of `pieces` must be cut to keep every thread busy to the end.
std::int64_t parts_for_balance(std::int64_t pieces, int threads) {
  constexpr std::int64_t pieces_per_thread = 4;
  return threads == 1 ? 1 : ceil_div(pieces_per_thread * threads, pieces);
}

// The more rows in a block, the less often K and V are converted.
int choose_rows(std::int64_t rows, int row_limit, std::int64_t parts) {
  constexpr int fewest_rows = 48;
  const std::int64_t blocks =
      std::max(ceil_div(rows, row_limit), std::min(parts, ceil_div(rows, fewest_rows)));
  return static_cast<int>(std::min(round_up(ceil_div(rows, blocks), rows_per_group), rows));
}

// With few rows, memory sets the pace. Where a token's heads lie together, they are read together.
int choose_kv_heads(const AttentionProblem& problem, std::int64_t limit, std::int64_t parts) {
  if (limit <= 1 || problem.k.head_stride > problem.k.token_stride) return 1;
  // Longer runs read no faster, and the prefetched tile would outgrow the cache.
  constexpr int run_bytes = 4096;
  const int row_bytes =
      std::max(problem.head_size, problem.value_size) * size_of(problem.input_type);
  const std::int64_t heads = std::min<std::int64_t>(limit, run_bytes / row_bytes);
  const std::int64_t blocks = std::max(ceil_div(problem.kv_heads, heads), parts);
  return static_cast<int>(ceil_div(problem.kv_heads, blocks));
}

}  // namespace

AttentionSchedule::AttentionSchedule(const AttentionProblem& problem, int row_limit, int threads)
    : problem_(problem),
      group_(problem.heads / problem.kv_heads),
      rows_per_kv_head_(std::int64_t{problem.queries} * group_),
      keys_per_split_(choose_keys_per_split(problem)),
      splits_(std::max(ceil_div(problem.keys, keys_per_split_), 1)) {
  const std::int64_t sequences = std::int64_t{problem.batches} * splits_;
  block_rows_per_kv_head_ = choose_rows(rows_per_kv_head_, row_limit,
                                        parts_for_balance(sequences * problem.kv_heads, threads));
  block_kv_heads_ = choose_kv_heads(problem, row_limit / rows_per_kv_head_,
                                    parts_for_balance(sequences, threads));
  row_blocks_ = ceil_div(rows_per_kv_head_, block_rows_per_kv_head_);
  head_blocks_ = ceil_div(problem.kv_heads, block_kv_heads_);
}

AttentionPiece AttentionSchedule::piece(std::int64_t index) const {
  const auto next_digit = [&index](std::int64_t base) {
    const std::int64_t digit = index % base;
    index /= base;
    return digit;
  };
  const int first_kv_head = static_cast<int>(next_digit(head_blocks_)) * block_kv_heads_;
  const auto batch = static_cast<int>(next_digit(problem_.batches));
  // Under a causal mask, later rows see more keys.
  const std::int64_t first_row =
      (row_blocks_ - 1 - next_digit(row_blocks_)) * block_rows_per_kv_head_;
  const int first_key = static_cast<int>(next_digit(splits_)) * keys_per_split_;

  const std::int64_t row_end = std::min(first_row + block_rows_per_kv_head_, rows_per_kv_head_);
  const auto last_query = static_cast<int>((row_end - 1) / group_);
  return {.batch = batch,
          .first_kv_head = first_kv_head,
          .kv_heads = std::min(block_kv_heads_, problem_.kv_heads - first_kv_head),
          .first_row = first_row,
          .rows_per_kv_head = static_cast<int>(row_end - first_row),
          .first_key = first_key,
          .key_end = std::min(first_key + keys_per_split_, problem_.key_end(last_query))};
}

}  // namespace quantkernels::cpu
