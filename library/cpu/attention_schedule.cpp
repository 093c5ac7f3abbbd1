#include "cpu/attention_schedule.hpp"

#include <algorithm>

#include "numerics/integers.hpp"

namespace quantkernels::cpu {
namespace {

// Splitting changes the rounding, so it is decided by the shape alone.
int choose_keys_per_split(int keys, std::int64_t kv_heads, std::int64_t rows_per_kv_head) {
  constexpr std::int64_t enough_pieces = 128;
  constexpr std::int64_t most_partial_rows = 4096;  // 8 MB at the largest value size.
  constexpr std::int64_t fewest_keys = 512;
  const std::int64_t wanted = std::min({ceil_div(enough_pieces, kv_heads), keys / fewest_keys,
                                        most_partial_rows / kv_heads / rows_per_kv_head});
  const auto splits = static_cast<int>(std::max<std::int64_t>(wanted, 1));
  return round_up(std::max(ceil_div(keys, splits), 1), attention_scale_block);
}

// Large blocks convert K and V less often; small ones keep every thread busy to the end.
int choose_block_rows(std::int64_t rows, std::int64_t other_pieces, int limit, int threads) {
  constexpr std::int64_t pieces_per_thread = 4;
  constexpr std::int64_t fewest_rows = 48;
  const std::int64_t for_balance =
      threads == 1 ? 1 : ceil_div(pieces_per_thread * threads, other_pieces);
  const std::int64_t blocks =
      std::max(ceil_div(rows, limit), std::min(for_balance, ceil_div(rows, fewest_rows)));
  return static_cast<int>(std::min(round_up(ceil_div(rows, blocks), rows_per_group), rows));
}

}  // namespace

AttentionSchedule::AttentionSchedule(const AttentionProblem& problem, int max_block_rows,
                                     int threads)
    : problem_(problem),
      group_(problem.heads / problem.kv_heads),
      rows_per_kv_head_(std::int64_t{problem.queries} * group_),
      all_kv_heads_(std::int64_t{problem.batches} * problem.kv_heads),
      keys_per_split_(choose_keys_per_split(problem.keys, all_kv_heads_, rows_per_kv_head_)),
      splits_(std::max(ceil_div(problem.keys, keys_per_split_), 1)),
      block_rows_(
          choose_block_rows(rows_per_kv_head_, all_kv_heads_ * splits_, max_block_rows, threads)),
      blocks_(all_kv_heads_ * ceil_div(rows_per_kv_head_, block_rows_)) {}

AttentionPiece AttentionSchedule::piece(std::int64_t index) const {
  const auto split = static_cast<int>(index / blocks_);
  const std::int64_t block = index % blocks_;
  const std::int64_t head = block % all_kv_heads_;
  // Under a causal mask, later rows see more keys.
  const std::int64_t first_row = (blocks_ - 1 - block) / all_kv_heads_ * block_rows_;
  const std::int64_t row_end = std::min(first_row + block_rows_, rows_per_kv_head_);
  const auto last_query = static_cast<int>((row_end - 1) / group_);
  return {.batch = static_cast<int>(head / problem_.kv_heads),
          .kv_head = static_cast<int>(head % problem_.kv_heads),
          .first_row = first_row,
          .rows = static_cast<int>(row_end - first_row),
          .first_key = split * keys_per_split_,
          .key_end = std::min((split + 1) * keys_per_split_, problem_.key_end(last_query))};
}

}  // namespace quantkernels::cpu
