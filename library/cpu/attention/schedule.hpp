// Divides attention into pieces of work that threads can take in any order.
//
// The query heads that share a key head are taken together: row r of a key head is query
// r / group of its head r % group.
//
// A row's keys are summed in spans that its own sequence decides, and the spans are added in order
// whether one piece has them all or each has its own. So no result depends on the threads or on
// the rest of the batch.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/attention.hpp"

namespace quantkernels::cpu::attention {

/// Rows that go through the registers together. A key head's rows are cut at multiples of it.
inline constexpr int rows_per_group = 6;

struct QueryHead {
  int query;
  int head;
};

/// The same rows of some adjacent key heads of a sequence, against some of their keys.
struct AttentionPiece {
  Sequence sequence;
  int group;
  int first_kv_head;
  int kv_heads;
  std::int64_t first_row;
  int rows_per_kv_head;
  KeyRange keys;
  int span_keys;  ///< Spans begin at multiples of it.

  int parts;  ///< How many pieces share these rows. If several, each leaves partial rows:
  std::int64_t first_partial_row;  ///< this piece's,
  int partial_stride;              ///< and the next part's this many later.

  int rows() const { return kv_heads * rows_per_kv_head; }
  QueryHead place(int row) const {
    const int kv_head = first_kv_head + row / rows_per_kv_head;
    const std::int64_t index = first_row + row % rows_per_kv_head;
    return {.query = static_cast<int>(index / group),
            .head = kv_head * group + static_cast<int>(index % group)};
  }
};

class AttentionSchedule {
 public:
  /// Throws if a length, an offset or a live page is out of range.
  AttentionSchedule(const AttentionProblem& problem, int row_limit, int threads);

  /// The most rows in a piece.
  int block_rows() const { return block_rows_; }
  std::int64_t partial_rows() const { return partial_rows_; }

  std::int64_t pieces() const { return pieces_; }
  AttentionPiece piece(std::int64_t index) const;
  /// The first piece of each block of rows whose keys are split.
  const std::vector<std::int64_t>& split_blocks() const { return split_blocks_; }

 private:
  /// How one sequence is cut.
  struct Cuts {
    Sequence sequence;
    int span_keys;
    int parts;
    int rows_per_kv_head;
    int kv_heads;
    std::int64_t row_blocks;
    int head_blocks;
    std::int64_t first_piece;
    std::int64_t first_partial_row;
  };

  void add(const Sequence& sequence, int row_limit, std::int64_t wanted_pieces);

  const AttentionProblem& problem_;
  int group_;
  std::vector<Cuts> cuts_;
  std::vector<std::int64_t> split_blocks_;
  std::int64_t pieces_ = 0;
  std::int64_t partial_rows_ = 0;
  int block_rows_ = 0;
};

}  // namespace quantkernels::cpu::attention
