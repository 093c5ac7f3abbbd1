// A warpgroup's 64 rows, as each of its threads sees its two.
#pragma once

#include "gpu/common/logit_transform.hpp"
#include "gpu/hopper/attention/softmax.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

template <bool is_packed>
struct QueryRows {
  const AttentionProblem& problem;
  const Work& work;
  const QueryBlock& block;
  const DivisorOf<int>& group;
  int thread = is_packed ? unhoisted_thread_index() : thread_index();

  QK_DEVICE bool exists(int row) const { return index(row) < count(); }

  /// Rows past the sequence's end repeat its last, and are not stored.
  QK_DEVICE LogitRow operator()(int row) const {
    const int kept = min(index(row), count() - 1);
    return is_packed ? packed_row(group, work.kv_head, kept) : LogitRow{kept, block.head};
  }

  /// An invalid sequence's scales may lie anywhere.
  QK_DEVICE PerRow query_scales() const {
    return per_row([&](int row) {
      const auto [query, head] = (*this)(row);
      return work.sequence.is_valid ? problem.q_scale(work.sequence, query, head) : 1.0F;
    });
  }

  /// What subtracting K's mean took from each row's base-2 logits, if that must be restored.
  template <class Query>
  QK_DEVICE PerRow mean_logits() const {
    if (!problem.restores_mean() || !work.sequence.is_valid) [[likely]]
      return {};
    return per_row([&](int row) {
      const auto [query, head] = (*this)(row);
      return log2_e *
             sum_over_quad(problem.mean_logit<Query>(work.sequence, query, head, quad_lane(), 4));
    });
  }

  /// Of q, out or lse, in elements.
  QK_DEVICE std::int64_t offset_in(const HeadTensor& tensor, int row) const {
    const auto [query, head] = (*this)(row);
    return work.sequence.index * tensor.batch_stride + head * tensor.head_stride +
           (work.sequence.query_offset + query) * tensor.token_stride;
  }

  /// Among the sequence's rows of this head or GQA group.
  QK_DEVICE int index(int row) const { return block.first_row + row_of_thread(row, thread); }
  QK_DEVICE int count() const { return work.sequence.queries * (is_packed ? group.value() : 1); }
};

}  // namespace quantkernels::gpu::hopper::attention
