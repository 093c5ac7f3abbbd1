// Divides attention into pieces of work that threads can take in any order.
//
// The query heads that share a key head are taken together. Row r of a key head is query
// r / group of its head r % group.
#pragma once

#include <cstdint>

#include "problem/attention.hpp"

namespace quantkernels::cpu {

/// Rows that go through the registers together. Blocks are cut at multiples of it.
inline constexpr int rows_per_group = 6;

struct RowPlace {
  int query;
  int head;
};

/// Some rows of one key head, against some of its keys.
struct AttentionPiece {
  int batch;
  int kv_head;
  std::int64_t first_row;
  int rows;
  int first_key;
  int key_end;
};

class AttentionSchedule {
 public:
  /// Only the size of a block of rows depends on `threads`, and no result depends on that.
  AttentionSchedule(const AttentionProblem& problem, int max_block_rows, int threads);

  std::int64_t rows_per_kv_head() const { return rows_per_kv_head_; }
  int block_rows() const { return block_rows_; }
  std::int64_t blocks() const { return blocks_; }

  /// How many parts the keys are cut into. More than 1 only when there are few rows.
  int splits() const { return splits_; }

  std::int64_t pieces() const { return blocks_ * splits_; }

  /// Piece i is block i % blocks of split i / blocks. The longest blocks come first.
  AttentionPiece piece(std::int64_t index) const;

  RowPlace place(const AttentionPiece& piece, int row) const {
    const std::int64_t index = piece.first_row + row;
    return {.query = static_cast<int>(index / group_),
            .head = piece.kv_head * group_ + static_cast<int>(index % group_)};
  }

 private:
  const AttentionProblem& problem_;
  int group_;
  std::int64_t rows_per_kv_head_;
  std::int64_t all_kv_heads_;
  int keys_per_split_;
  int splits_;
  int block_rows_;
  std::int64_t blocks_;
};

}  // namespace quantkernels::cpu
