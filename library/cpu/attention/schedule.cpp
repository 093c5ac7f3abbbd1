#include "cpu/attention/schedule.hpp"

#include <algorithm>
#include <cmath>

#include "base/integers.hpp"
#include "cpu/attention/sequences.hpp"

namespace quantkernels::cpu::attention {
namespace {

constexpr std::int64_t most_partial_rows = 1 << 16;  // 64 MB at a value size of 128.

/// Partitions are short where there are too few rows to keep the threads busy, and never so long
/// that fp32 accumulators lose accuracy.
int choose_partition_keys(std::int64_t rows, int keys) {
  constexpr int shortest = 512;
  constexpr int longest = 4096;
  const auto partitions = static_cast<int>(std::clamp<std::int64_t>(4096 / rows, 1, 64));
  return std::clamp(round_up(ceil_div(keys, partitions), attention_scale_block), shortest, longest);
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

Schedule::Schedule(const AttentionProblem& problem, int row_limit, int threads)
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
  const double wanted_tasks = threads == 1 ? 1 : 4.0 * threads;
  for (const Sequence& sequence : sequences) {
    add(sequence, row_limit, std::llround(std::ceil(wanted_tasks * (work_of(sequence) / work))));
  }
}

void Schedule::add(const Sequence& sequence, int row_limit, std::int64_t wanted_tasks) {
  const std::int64_t rows = std::int64_t{sequence.queries} * group_;
  const std::int64_t all_rows = rows * problem_.kv_heads;
  const KeyRange live = problem_.live_keys(sequence);
  const int partition_keys = choose_partition_keys(all_rows, live.end - live.begin);
  const int partitions =
      std::max(ceil_div(live.end, partition_keys) - live.begin / partition_keys, 1);

  const std::int64_t whole_blocks = all_rows / row_limit;
  const bool is_split = partitions > 1 && wanted_tasks > std::max<std::int64_t>(whole_blocks, 1) &&
                        all_rows <= (most_partial_rows - partial_rows_) / partitions;
  const int parts = is_split ? partitions : 1;
  const std::int64_t wanted_blocks = ceil_div(wanted_tasks, parts);
  const int block_rows = choose_rows(rows, row_limit, ceil_div(wanted_blocks, problem_.kv_heads));
  const int block_heads = choose_kv_heads(problem_, row_limit / rows, wanted_blocks);
  const SequencePlan& plan =
      plans_.emplace_back(SequencePlan{.sequence = sequence,
                                       .partition_keys = partition_keys,
                                       .parts = parts,
                                       .rows_per_kv_head = block_rows,
                                       .kv_heads = block_heads,
                                       .row_blocks = ceil_div(rows, block_rows),
                                       .head_blocks = ceil_div(problem_.kv_heads, block_heads),
                                       .first_task = tasks_,
                                       .first_partial_row = partial_rows_});

  const std::int64_t blocks = plan.row_blocks * plan.head_blocks;
  if (is_split) {
    for (std::int64_t block = 0; block < blocks; ++block) split_blocks_.push_back(tasks_ + block);
    partial_rows_ += all_rows * parts;
  }
  tasks_ += blocks * parts;
  block_rows_ = std::max(block_rows_, block_rows * block_heads);
}

Task Schedule::task(std::int64_t index) const {
  const SequencePlan& plan =
      *std::prev(std::ranges::upper_bound(plans_, index, {}, &SequencePlan::first_task));
  const Sequence& sequence = plan.sequence;
  index -= plan.first_task;
  const auto next_digit = [&index](std::int64_t base) {
    const std::int64_t digit = index % base;
    index /= base;
    return digit;
  };
  const int first_kv_head = static_cast<int>(next_digit(plan.head_blocks)) * plan.kv_heads;
  // Under a causal mask, later rows see more keys, and the longest tasks should come first.
  const std::int64_t first_row =
      (plan.row_blocks - 1 - next_digit(plan.row_blocks)) * plan.rows_per_kv_head;
  const auto part = static_cast<int>(index);

  const std::int64_t rows = std::int64_t{sequence.queries} * group_;
  const std::int64_t row_end = std::min(first_row + plan.rows_per_kv_head, rows);
  const int kv_heads = std::min(plan.kv_heads, problem_.kv_heads - first_kv_head);
  KeyRange keys = problem_.visible_keys(sequence, static_cast<int>(first_row / group_),
                                        static_cast<int>((row_end - 1) / group_));
  if (plan.parts > 1) {
    const int partition = problem_.live_keys(sequence).begin / plan.partition_keys + part;
    keys.begin = std::max(keys.begin, partition * plan.partition_keys);
    keys.end = std::max(keys.begin, std::min(keys.end, (partition + 1) * plan.partition_keys));
  }
  const std::int64_t partial_stride = plan.parts > 1 ? rows * problem_.kv_heads : 0;
  return {.sequence = sequence,
          .group = group_,
          .first_kv_head = first_kv_head,
          .kv_heads = kv_heads,
          .first_row = first_row,
          .rows_per_kv_head = static_cast<int>(row_end - first_row),
          .keys = keys,
          .partition_keys = plan.partition_keys,
          .parts = plan.parts,
          .first_partial_row = plan.first_partial_row + part * partial_stride +
                               first_kv_head * rows + first_row * kv_heads,
          .partial_stride = static_cast<int>(partial_stride)};
}

}  // namespace quantkernels::cpu::attention
