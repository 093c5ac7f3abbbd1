// Divides attention into tasks that threads can take in any order.
//
// The heads of a GQA group go together: row r of a KV head is query r / group of head r % group.
//
// Keys are accumulated in split-KV partitions, whose size depends only on the sequence. They are
// merged in order, whether one task has them all or each has its own. So no result depends on the
// threads or on the rest of the batch.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/attention.hpp"

namespace quantkernels::cpu::attention {

/// Rows of a register tile. A KV head's rows are divided at multiples of it.
inline constexpr int rows_per_group = 6;

struct QueryHead {
  int query;
  int head;
};

/// The same rows of some adjacent KV heads of a sequence, against some of their keys.
struct Task {
  Sequence sequence;
  int group;
  int first_kv_head;
  int kv_heads;
  std::int64_t first_row;
  int rows_per_kv_head;
  KeyRange keys;
  int partition_keys;  ///< Partitions begin at multiples of it.

  int parts;  ///< How many tasks share these rows. If several, each leaves partial rows:
  std::int64_t first_partial_row;  ///< this task's,
  int partial_stride;              ///< and the next part's this many later.

  int rows() const { return kv_heads * rows_per_kv_head; }
  QueryHead place(int row) const {
    const int kv_head = first_kv_head + row / rows_per_kv_head;
    const std::int64_t index = first_row + row % rows_per_kv_head;
    return {.query = static_cast<int>(index / group),
            .head = kv_head * group + static_cast<int>(index % group)};
  }
};

class Schedule {
 public:
  /// Throws if a length, an offset or a live page is out of range.
  Schedule(const AttentionProblem& problem, int row_limit, int threads);

  /// The most rows in a task.
  int block_rows() const { return block_rows_; }
  std::int64_t partial_rows() const { return partial_rows_; }

  std::int64_t tasks() const { return tasks_; }
  Task task(std::int64_t index) const;
  /// The first task of each block of rows whose keys are split.
  const std::vector<std::int64_t>& split_blocks() const { return split_blocks_; }

 private:
  /// How one sequence is divided.
  struct SequencePlan {
    Sequence sequence;
    int partition_keys;
    int parts;
    int rows_per_kv_head;
    int kv_heads;
    std::int64_t row_blocks;
    int head_blocks;
    std::int64_t first_task;
    std::int64_t first_partial_row;
  };

  void add(const Sequence& sequence, int row_limit, std::int64_t wanted_tasks);

  const AttentionProblem& problem_;
  int group_;
  std::vector<SequencePlan> plans_;
  std::vector<std::int64_t> split_blocks_;
  std::int64_t tasks_ = 0;
  std::int64_t partial_rows_ = 0;
  int block_rows_ = 0;
};

}  // namespace quantkernels::cpu::attention
