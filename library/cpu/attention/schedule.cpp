#include "cpu/attention/schedule.hpp"

#include <algorithm>
#include <cmath>

#include "base/integers.hpp"
#include "cpu/attention/sequences.hpp"

namespace quantkernels::cpu::attention {
namespace {

constexpr std::int64_t most_partial_rows = 1 << 16;  // 64 MB at a value size of 128.

/// Short where there are too few rows to keep the threads busy, and never long enough for fp32 sums
/// to lose accuracy.
int choose_span_keys(std::int64_t rows, int keys) {
  constexpr int shortest = 512;
  constexpr int longest = 4096;
  const auto spans = static_cast<int>(std::clamp<std::int64_t>(4096 / rows, 1, 64));
  return std::clamp(round_up(ceil_div(keys, spans), attention_scale_block), shortest, longest);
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
  const bool is_head_major =
      problem.k.token_stride != 0 && problem.k.head_stride > problem.k.token_stride;
  if (limit <= 1 || is_head_major) return 1;
  // Longer runs read no faster, and the prefetched tile would outgrow the cache.
  constexpr int run_bytes = 4096;
  const int row_bytes =
      std::max(problem.head_size, problem.value_size) * size_of(problem.value_type);
  const std::int64_t heads = std::min<std::int64_t>(limit, run_bytes / row_bytes);
  const std::int64_t blocks = std::max(ceil_div(problem.kv_heads, heads), parts);
  return static_cast<int>(ceil_div(problem.kv_heads, blocks));
}

}  // namespace

AttentionSchedule::AttentionSchedule(const AttentionProblem& problem, int row_limit, int threads)
    : problem_(problem), group_(problem.heads / problem.kv_heads) {
  // Reading a key costs about as much as four more rows.
  const auto work_of = [&](const Sequence& sequence) {
    const KeyRange live = problem.live_keys(sequence);
    return (1.0 * sequence.queries * group_ + 4) * (live.end - live.begin + 1);
  };
  std::vector<Sequence> sequences;
  double work = 0;
  for (int index = 0; index < problem.batches; ++index) {
    const Sequence sequence = checked_sequence(problem, index);
    if (sequence.queries != 0) work += work_of(sequences.emplace_back(sequence));
  }
  // Enough to keep every thread busy to the end.
  const double wanted_pieces = threads == 1 ? 1 : 4.0 * threads;
  for (const Sequence& sequence : sequences) {
    add(sequence, row_limit, std::llround(std::ceil(wanted_pieces * (work_of(sequence) / work))));
  }
}

void AttentionSchedule::add(const Sequence& sequence, int row_limit, std::int64_t wanted_pieces) {
  const std::int64_t rows = std::int64_t{sequence.queries} * group_;
  const std::int64_t all_rows = rows * problem_.kv_heads;
  const KeyRange live = problem_.live_keys(sequence);
  const int span_keys = choose_span_keys(all_rows, live.end - live.begin);
  const int spans = std::max(ceil_div(live.end, span_keys) - live.begin / span_keys, 1);

  const std::int64_t whole_blocks = all_rows / row_limit;
  const bool is_split = spans > 1 && wanted_pieces > std::max<std::int64_t>(whole_blocks, 1) &&
                        all_rows <= (most_partial_rows - partial_rows_) / spans;
  const int parts = is_split ? spans : 1;
  const std::int64_t wanted_blocks = ceil_div(wanted_pieces, parts);
  const int block_rows = choose_rows(rows, row_limit, ceil_div(wanted_blocks, problem_.kv_heads));
  const int block_heads = choose_kv_heads(problem_, row_limit / rows, wanted_blocks);
  const Cuts& cuts =
      cuts_.emplace_back(Cuts{.sequence = sequence,
                              .span_keys = span_keys,
                              .parts = parts,
                              .rows_per_kv_head = block_rows,
                              .kv_heads = block_heads,
                              .row_blocks = ceil_div(rows, block_rows),
                              .head_blocks = ceil_div(problem_.kv_heads, block_heads),
                              .first_piece = pieces_,
                              .first_partial_row = partial_rows_});

  const std::int64_t blocks = cuts.row_blocks * cuts.head_blocks;
  if (is_split) {
    for (std::int64_t block = 0; block < blocks; ++block) split_blocks_.push_back(pieces_ + block);
    partial_rows_ += all_rows * parts;
  }
  pieces_ += blocks * parts;
  block_rows_ = std::max(block_rows_, block_rows * block_heads);
}

AttentionPiece AttentionSchedule::piece(std::int64_t index) const {
  const Cuts& cuts = *std::prev(std::ranges::upper_bound(cuts_, index, {}, &Cuts::first_piece));
  const Sequence& sequence = cuts.sequence;
  index -= cuts.first_piece;
  const auto next_digit = [&index](std::int64_t base) {
    const std::int64_t digit = index % base;
    index /= base;
    return digit;
  };
  const int first_kv_head = static_cast<int>(next_digit(cuts.head_blocks)) * cuts.kv_heads;
  // Under a causal mask, later rows see more keys, and the longest pieces should come first.
  const std::int64_t first_row =
      (cuts.row_blocks - 1 - next_digit(cuts.row_blocks)) * cuts.rows_per_kv_head;
  const auto part = static_cast<int>(index);

  const std::int64_t rows = std::int64_t{sequence.queries} * group_;
  const std::int64_t row_end = std::min(first_row + cuts.rows_per_kv_head, rows);
  const int kv_heads = std::min(cuts.kv_heads, problem_.kv_heads - first_kv_head);
  KeyRange keys = problem_.visible_keys(sequence, static_cast<int>(first_row / group_),
                                        static_cast<int>((row_end - 1) / group_));
  if (cuts.parts > 1) {
    const int span = problem_.live_keys(sequence).begin / cuts.span_keys + part;
    keys.begin = std::max(keys.begin, span * cuts.span_keys);
    keys.end = std::max(keys.begin, std::min(keys.end, (span + 1) * cuts.span_keys));
  }
  const std::int64_t partial_stride = cuts.parts > 1 ? rows * problem_.kv_heads : 0;
  return {.sequence = sequence,
          .group = group_,
          .first_kv_head = first_kv_head,
          .kv_heads = kv_heads,
          .first_row = first_row,
          .rows_per_kv_head = static_cast<int>(row_end - first_row),
          .keys = keys,
          .span_keys = cuts.span_keys,
          .parts = cuts.parts,
          .first_partial_row = cuts.first_partial_row + part * partial_stride +
                               first_kv_head * rows + first_row * kv_heads,
          .partial_stride = static_cast<int>(partial_stride)};
}

}  // namespace quantkernels::cpu::attention
