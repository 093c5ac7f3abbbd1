// What happens to a tile's scores before the softmax, on the few tiles or calls that need it.
#pragma once

#include "gpu/arch/convert.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/hopper/attention/softmax.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

/// A warpgroup's queries.
struct QueryRows {
  const AttentionProblem& problem;
  const Sequence& sequence;
  const QueryStrip& strip;

  QK_DEVICE int query(int row) const { return strip.first_query + row_of_thread(row); }
  QK_DEVICE bool exists(int row) const { return query(row) < sequence.queries; }
  /// For reading. Rows past the sequence's end are not stored.
  QK_DEVICE int or_last(int query) const { return min(query, sequence.queries - 1); }

  /// An invalid sequence's scales may lie anywhere.
  QK_DEVICE float scale_of(int query) const {
    return sequence.is_valid ? problem.q_scale(sequence, query, strip.head) : 1.0F;
  }

  /// Of out or lse, in elements.
  QK_DEVICE std::int64_t offset_in(const HeadTensor& tensor, int row) const {
    return sequence.index * tensor.batch_stride + strip.head * tensor.head_stride +
           (sequence.query_offset + query(row)) * tensor.token_stride;
  }
};

/// One instruction turns several bits into predicates, so a mask of bits halves the cost.
template <int keys>
QK_DEVICE void mask(Accumulator<keys>& scores, const QueryRows& rows, int first_key) {
  static_assert(Accumulator<keys>::per_row <= 32);
  const auto items_before = [&](int key) {
    const int column = max(key - first_key - 2 * quad_lane(), 0);
    return __funnelshift_lc(~0U, 0, column / 8 * 2 + min(column % 8, 2));
  };
  QK_UNROLL
  for (int row = 0; row < thread_rows; ++row) {
    const KeyRange keys_seen =
        rows.problem.visible_keys(rows.sequence, rows.or_last(rows.query(row)));
    const unsigned items_seen = items_before(keys_seen.end) & ~items_before(keys_seen.begin);
    QK_UNROLL
    for (int item = 0; item < scores.per_row; ++item) {
      if ((items_seen & 1U << item) == 0) scores.at(row, item) = -INFINITY;
    }
  }
}

template <class Bias, int keys>
QK_DEVICE void add_bias(Accumulator<keys>& logits, const QueryRows& rows, int first_key) {
  const LogitBias& bias = rows.problem.bias;
  const Sequence& sequence = rows.sequence;
  const int thread_key = first_key + 2 * quad_lane();
  const int keys_left = sequence.keys - thread_key;
  QK_UNROLL
  for (int row = 0; row < thread_rows; ++row) {
    const Bias* terms =
        bias.row<Bias>(sequence.index, rows.strip.head, rows.or_last(rows.query(row)));
    terms += thread_key;
    QK_UNROLL
    for (int item = 0; item < logits.per_row; ++item) {
      const int column = logits.column_of(item);
      const Bias term = column < keys_left ? terms[column] : Bias{};
      logits.at(row, item) = with_bias(logits.at(row, item), widen(term));
    }
  }
}

template <int keys>
QK_DEVICE void add_alibi(Accumulator<keys>& logits, const QueryRows& rows, int first_key) {
  const Sequence& sequence = rows.sequence;
  const float slope = -log2_e * rows.problem.alibi_slopes.at(sequence.index, rows.strip.head);
  const PerRow distances = per_row([&](int row) {
    return static_cast<float>(rows.query(row) + sequence.diagonal - first_key - 2 * quad_lane());
  });
  logits.for_each([&](float& logit, int row, int item) {
    logit = fmaf(fabsf(distances[row] - logits.column_of(item)), slope, logit);
  });
}

/// What taking K's mean away took from each row's base-2 logits, if that must be restored.
template <class Input>
QK_DEVICE PerRow mean_logits(const QueryRows& rows) {
  if (!rows.problem.restores_mean() || !rows.sequence.is_valid) [[likely]]
    return {};
  return per_row([&](int row) {
    const int query = rows.or_last(rows.query(row));
    return log2_e * sum_over_quad(rows.problem.mean_logit<Input>(rows.sequence, query,
                                                                 rows.strip.head, quad_lane(), 4));
  });
}

/// Turns scores into base-2 logits.
template <int keys>
QK_DEVICE void adjust(Accumulator<keys>& scores, float scale, PerRow means, const QueryRows& rows,
                      int first_key) {
  const AttentionProblem& problem = rows.problem;
  const PerRow scales = per_row([&](int row) {
    if (!problem.q_scales.is_per_token()) return scale;
    return scale * rows.scale_of(rows.or_last(rows.query(row)));
  });
  scores.for_each([&](float& score, int row, int) { score *= scales[row]; });

  if (problem.softcap != 0) {
    const SoftCap cap(problem.softcap * log2_e);
    scores.for_each(
        [&](float& logit, int row, int) { logit = cap.by_exponential(logit + means[row]); });
  }
  if (problem.alibi_slopes.is_present) add_alibi(scores, rows, first_key);
  if (problem.bias.type == DType::fp32) add_bias<float>(scores, rows, first_key);
  if (problem.bias.type == DType::fp16) add_bias<Fp16>(scores, rows, first_key);
  if (problem.bias.type == DType::bf16) add_bias<Bf16>(scores, rows, first_key);
}

}  // namespace quantkernels::gpu::hopper::attention
