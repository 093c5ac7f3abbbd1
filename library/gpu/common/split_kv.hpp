// Split-KV's workspace. A partition that has only some of its rows' keys leaves its result there.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/divisor.hpp"
#include "gpu/common/attention_output.hpp"

namespace quantkernels::gpu::inline common {

/// A partial row is a PartialSoftmax in one of these, and then its normalised output.
struct alignas(16) PartialVector : OutputVector {};

struct alignas(16) PartialSoftmax {
  SoftmaxRow row;
  float exact_sum;  ///< For the LSE. The row's own sum may be that of a rounded P.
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

  /// Under Stream-K a block has two slots: for the pass that it joins, and the one that it leaves
  /// unfinished. The next share of its passes belongs to the block that is `team` further on.
  QK_DEVICE void use_stream_k_slots(std::int64_t block, std::int64_t blocks, int team,
                                    int slot_rows) {
    const std::int64_t leader = block - std::int64_t{rank} * team;
    first = (blocks + leader) * slot_rows;
    base = leader * slot_rows;
    stride = std::int64_t{team} * slot_rows;
  }
};

/// Rows are packed: a query's heads in the GQA group are neighbours.
QK_DEVICE LogitRow packed_row(const DivisorOf<int>& group, int kv_head, int row) {
  const auto [query, member] = group.divide(row);
  return {query, kv_head * group.value() + member};
}

/// It holds each block's Partials, and then the rows.
class SplitKvWorkspace {
 public:
  SplitKvWorkspace(void* data, std::int64_t blocks, int value_size)
      : data_(data), blocks_(blocks), row_vectors_(row_bytes(value_size) / sizeof(PartialVector)) {}

  static int row_bytes(int value_size) {
    return (1 + ceil_div(value_size, +PartialVector::size)) * sizeof(PartialVector);
  }
  static std::size_t bytes(std::int64_t blocks, std::int64_t rows, int value_size) {
    return blocks * sizeof(Partials) + rows * row_bytes(value_size);
  }

  QK_HOST_DEVICE std::int64_t blocks() const { return blocks_; }
  QK_DEVICE Partials& partials(std::int64_t block) const {
    return static_cast<Partials*>(data_)[block];
  }
  QK_DEVICE PartialSoftmax& softmax(std::int64_t row) const {
    return *reinterpret_cast<PartialSoftmax*>(start_of(row));
  }
  QK_DEVICE PartialVector* output(std::int64_t row) const { return start_of(row) + 1; }

 private:
  QK_DEVICE PartialVector* start_of(std::int64_t row) const {
    return reinterpret_cast<PartialVector*>(&partials(blocks_)) + row * row_vectors_;
  }

  void* data_;
  std::int64_t blocks_;
  int row_vectors_;
};

/// `pv` is in multiples of `unit`. A fully masked row gets 0, even if V had NaN.
QK_DEVICE PartialVector normalized(SoftmaxRow row, PartialVector pv, float factor, float unit) {
  QK_UNROLL for (float& value : pv.at) value = row.sum == 0 ? 0 : value * factor * unit;
  return pv;
}

/// A row of the output, given its softmax over all the keys.
class OutputRow {
 public:
  QK_DEVICE OutputRow(const AttentionProblem& problem, const Partials& place, LogitRow where,
                      PartialSoftmax softmax)
      : problem_(problem),
        where_(where),
        softmax_(softmax),
        end_(end_row(problem, where.head, softmax.row)) {
    sequence_.index = place.sequence;
    sequence_.query_offset = place.query_offset;
  }

  /// The first column brings the LSE with it.
  QK_DEVICE void store(int column, const PartialVector& pv, float unit) const {
    if (problem_.lse.data != nullptr && column == 0) {
      *AttentionProblem::query_row<float>(problem_.lse, sequence_, where_.query, where_.head) =
          end_row(problem_, where_.head, {softmax_.row.max, softmax_.exact_sum}).lse;
    }
    store_output(problem_, sequence_, where_, column,
                 normalized(softmax_.row, pv, end_.factor, unit));
  }

 private:
  const AttentionProblem& problem_;
  Sequence sequence_{};
  LogitRow where_;
  PartialSoftmax softmax_;
  RowEnd end_;
};

}  // namespace quantkernels::gpu::inline common
