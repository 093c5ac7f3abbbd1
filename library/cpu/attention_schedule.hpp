// Divides attention into pieces of work that threads can take in any order.
//
// The query heads that share a key head are taken together: row r of a key head is query
// r / group of its head r % group.
#pragma once

#include <cstdint>

#include "problem/attention.hpp"

namespace quantkernels::cpu {

/// Rows that go through the registers together. A key head's rows are cut at multiples of it.
inline constexpr int rows_per_group = 6;

struct RowPlace {
  int query;
  int head;
};

/// The same rows of some adjacent key heads, against some of their keys.
struct AttentionPiece {
  int batch;
  int first_kv_head;
  int kv_heads;
  std::int64_t first_row;
  int rows_per_kv_head;
  int first_key;
  int key_end;

  int rows() const { return kv_heads * rows_per_kv_head; }
};

class AttentionSchedule {
 public:
  /// `threads` decides which rows share a piece, and no result depends on that.
  AttentionSchedule(const AttentionProblem& problem, int row_limit, int threads);

  std::int64_t rows_per_kv_head() const { return rows_per_kv_head_; }

  /// The most rows in a piece, and the most that one of its key heads has.
  int block_rows() const { return block_kv_heads_ * block_rows_per_kv_head_; }
  int block_rows_per_kv_head() const { return block_rows_per_kv_head_; }

  /// How many parts the keys are cut into. More than 1 only when there are few rows.
  int splits() const { return splits_; }

  /// How many parts the rows are cut into.
  std::int64_t blocks() const { return problem_.batches * head_blocks_ * row_blocks_; }

  std::int64_t pieces() const { return blocks() * splits_; }

  /// Piece i is block i % blocks of split i / blocks. The longest blocks come first.
  AttentionPiece piece(std::int64_t index) const;

  RowPlace place(const AttentionPiece& piece, int row) const {
    const int kv_head = piece.first_kv_head + row / piece.rows_per_kv_head;
    const std::int64_t index = piece.first_row + row % piece.rows_per_kv_head;
    return {.query = static_cast<int>(index / group_),
            .head = kv_head * group_ + static_cast<int>(index % group_)};
  }

 private:
  const AttentionProblem& problem_;
  int group_;
  std::int64_t rows_per_kv_head_;
  int keys_per_split_;
  int splits_;
  int block_rows_per_kv_head_;
  int block_kv_heads_;
  std::int64_t row_blocks_;
  std::int64_t head_blocks_;
};

}  // namespace quantkernels::cpu
