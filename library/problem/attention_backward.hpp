// A validated call of attention_backward.
//
// With P = exp(logit − lse), and dP = grad_out · v where dropout kept P, a logit's gradient is
// P × (dP − delta). A row's delta is grad_out · out − grad_lse.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "problem/attention.hpp"

namespace quantkernels::inline problem {

/// What a kernel finds once for each row. P is the exponential of `logit − max − log_sum`, in the
/// kernel's own base.
struct alignas(16) RowStatistics {
  /// An LSE this large cannot hold log(keys), as in a row that a bias of −1e9 masks wholly. A
  /// kernel then sums the row again. Otherwise `max` is the LSE.
  static constexpr float least_coarse = 0x1p15F;

  /// A row with no key gets an infinite `max`, and so no P.
  QK_HOST_DEVICE static RowStatistics of(float lse, float delta, float log_base = 1) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    constexpr float lowest = std::numeric_limits<float>::lowest();
    const float max = lse * log_base < lowest ? lowest : lse * log_base;
    return {lse == -infinity ? infinity : max, 0, delta, 0};
  }

  QK_HOST_DEVICE bool is_coarse() const {
    const float size = __builtin_fabsf(max);
    return size >= least_coarse && size <= std::numeric_limits<float>::max();
  }

  float max;
  float log_sum;
  float delta;
  float grad_sink;  ///< This row's part
};

struct BiasGradient {
  float* data;
  std::int64_t batch_stride;
  std::int64_t head_stride;
  std::int64_t query_stride;
  std::int64_t key_stride;
  bool is_present;
  /// One worker takes all the batches or heads that share an element in turn, so that its sum has
  /// a fixed order.
  bool joins_batches;
  bool joins_heads;

  QK_HOST_DEVICE float& at(int batch, int head, int query, int key) const {
    return data[batch * batch_stride + head * head_stride + query * query_stride +
                key * key_stride];
  }
};

struct QueryRange {
  int begin;
  int end;
};

struct AttentionBackwardProblem {
  static constexpr const char* operation = "attention_backward";

  AttentionProblem forward;  ///< Its out and lse are read. It has no pages, scales or k_mean.
  HeadTensor grad_out;
  HeadTensor grad_lse;  ///< `data` is null without one.
  HeadTensor grad_q, grad_k, grad_v;
  float* grad_sinks;  ///< Null if it is not wanted
  std::int64_t grad_sinks_stride;
  BiasGradient grad_bias;

  QK_HOST_DEVICE int group() const { return forward.heads / forward.kv_heads; }

  /// A RowStatistics for each row of q.
  std::size_t workspace_bytes() const {
    const std::size_t batches = forward.cu_seqlens_q.is_present() ? 1 : forward.batches;
    return batches * forward.heads * forward.query_tokens * sizeof(RowStatistics);
  }

  /// Those of a sequence's queries.
  QK_HOST_DEVICE RowStatistics* statistics(void* workspace, const Sequence& sequence,
                                           int head) const {
    const std::int64_t batch = forward.cu_seqlens_q.is_present() ? 0 : sequence.index;
    return static_cast<RowStatistics*>(workspace) +
           (batch * forward.heads + head) * forward.query_tokens + sequence.query_offset;
  }

  QK_HOST_DEVICE RowStatistics given_statistics(const Sequence& sequence, int query, int head,
                                                float grad_out_by_out, float log_base) const {
    const auto at = [&](const HeadTensor& rows) {
      return *AttentionProblem::query_row<const float>(rows, sequence, query, head);
    };
    return RowStatistics::of(
        at(forward.lse), grad_out_by_out - (grad_lse.data != nullptr ? at(grad_lse) : 0), log_base);
  }

  /// The queries whose windows meet some of the keys. Chunks and padding may still mask those.
  QK_HOST_DEVICE QueryRange queries_near(const Sequence& sequence, KeyRange keys) const {
    const std::int64_t shift = -std::int64_t{sequence.diagonal};
    const int begin = clamped(shift + keys.begin - forward.window_right, 0, sequence.queries);
    return {begin, clamped(shift + keys.end + forward.window_left, begin, sequence.queries)};
  }

  /// The part of `keys` that any of the queries attends to. It may end before it begins.
  QK_HOST_DEVICE KeyRange visible_part(const Sequence& sequence, QueryRange queries,
                                       KeyRange keys) const {
    const KeyRange visible = forward.visible_keys(sequence, queries.begin, queries.end - 1);
    return {visible.begin < keys.begin ? keys.begin : visible.begin,
            visible.end < keys.end ? visible.end : keys.end};
  }

  /// Of a kernel that pads the heads to these sizes, and computes P twice.
  double typical_flops(int head_size, int value_size) const {
    const TypicalSizes sizes = forward.typical();
    const double pairs = 1.0 * sizes.batches * forward.heads * sizes.queries * sizes.keys;
    return (pairs + 1) * (8 * head_size + 6 * value_size);
  }

  InstanceKey key() const { return InstanceKey({forward.input_type}); }
  /// Without queries there are still gradients to clear.
  bool is_empty() const { return forward.kv_heads == 0; }
};

}  // namespace quantkernels::inline problem
