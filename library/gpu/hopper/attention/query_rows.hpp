// A warpgroup's 64 queries, as each of its threads sees its two rows.
#pragma once

#include "gpu/common/logit_transform.hpp"
#include "gpu/hopper/attention/softmax.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

struct QueryRows {
  const AttentionProblem& problem;
  const Sequence& sequence;
  const QueryBlock& block;

  QK_DEVICE int query(int row) const { return block.first_query + row_of_thread(row); }
  QK_DEVICE bool exists(int row) const { return query(row) < sequence.queries; }

  /// For reading. Rows past the sequence's end repeat its last, and are not stored.
  QK_DEVICE LogitRow operator()(int row) const {
    return {min(query(row), sequence.queries - 1), block.head};
  }

  /// Q's scales, where each token has its own. An invalid sequence's may lie anywhere.
  QK_DEVICE PerRow times_token_scales(float scale) const {
    return per_row([&](int row) {
      if (!problem.q_scales.is_per_token() || !sequence.is_valid) return scale;
      return scale * problem.q_scale(sequence, (*this)(row).query, block.head);
    });
  }

  /// What subtracting K's mean took from each row's base-2 logits, if that must be restored.
  template <class Input>
  QK_DEVICE PerRow mean_logits() const {
    if (!problem.restores_mean() || !sequence.is_valid) [[likely]]
      return {};
    return per_row([&](int row) {
      const int query = (*this)(row).query;
      return log2_e *
             sum_over_quad(problem.mean_logit<Input>(sequence, query, block.head, quad_lane(), 4));
    });
  }

  /// Of out or lse, in elements.
  QK_DEVICE std::int64_t offset_in(const HeadTensor& tensor, int row) const {
    return sequence.index * tensor.batch_stride + block.head * tensor.head_stride +
           (sequence.query_offset + query(row)) * tensor.token_stride;
  }
};

}  // namespace quantkernels::gpu::hopper::attention
