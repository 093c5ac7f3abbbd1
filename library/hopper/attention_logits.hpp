// What happens to a tile's scores before the softmax, on the few tiles or calls that need it.
#pragma once

#include <numbers>

#include "gpu/arch/convert.hpp"
#include "gpu/soft_cap.hpp"
#include "hopper/attention_schedule.hpp"
#include "hopper/attention_softmax.hpp"

namespace quantkernels::hopper {

inline constexpr float log2_e = std::numbers::log2e_v<float>;

/// A warpgroup's 64 of a work's queries.
struct QueryRows {
  const AttentionProblem& problem;
  const AttentionWork& work;
  int offset;  ///< From the work's first.

  QK_DEVICE int first() const { return work.first_query + offset; }
  QK_DEVICE int query(int row) const { return first() + row_of_thread(row); }
  QK_DEVICE bool exists(int row) const { return query(row) < work.sequence.queries; }
  /// For reading. Rows past the sequence's end are not stored.
  QK_DEVICE int or_last(int query) const { return min(query, work.sequence.queries - 1); }

  /// An invalid sequence's scales may lie anywhere.
  QK_DEVICE float scale_of(int query) const {
    return work.sequence.is_valid ? problem.q_scale(work.sequence, query, work.head) : 1.0F;
  }

  /// In q, out or lse.
  template <class T>
  QK_DEVICE T* row_of(const HeadTensor& tensor, int row) const {
    return problem.query_row<T>(tensor, work.sequence, query(row), work.head);
  }
  /// From one number for each of the work's queries.
  QK_DEVICE PerRow read(const float* numbers) const {
    return per_row([&](int row) { return numbers[offset + row_of_thread(row)]; });
  }
};

template <int keys>
QK_DEVICE void mask(Accumulator<keys>& scores, const QueryRows& rows, int first_key) {
  const int thread_key = first_key + 2 * quad_lane();
  int begins[thread_rows];
  unsigned counts[thread_rows];
  QK_UNROLL
  for (int row = 0; row < thread_rows; ++row) {
    const KeyRange visible =
        rows.problem.visible_keys(rows.work.sequence, rows.or_last(rows.query(row)));
    begins[row] = visible.begin - thread_key;
    counts[row] = visible.end - visible.begin;
  }
  if (rows.problem.window_left == unbounded_window) {
    const int ends[] = {begins[0] + static_cast<int>(counts[0]),
                        begins[1] + static_cast<int>(counts[1])};
    scores.for_each([&](float& score, int row, int item) {
      if (scores.column_of(item) >= ends[row]) score = -INFINITY;
    });
    return;
  }
  scores.for_each([&](float& score, int row, int item) {
    const unsigned place = scores.column_of(item) - begins[row];
    if (place >= counts[row]) score = -INFINITY;
  });
}

template <class Bias, int keys>
QK_DEVICE void add_bias(Accumulator<keys>& logits, const QueryRows& rows, int first_key) {
  const LogitBias& bias = rows.problem.bias;
  const Sequence& sequence = rows.work.sequence;
  const int thread_key = first_key + 2 * quad_lane();
  const int keys_left = sequence.keys - thread_key;
  QK_UNROLL
  for (int row = 0; row < thread_rows; ++row) {
    const Bias* terms =
        bias.row<Bias>(sequence.index, rows.work.head, rows.or_last(rows.query(row)));
    terms += thread_key;
    QK_UNROLL
    for (int item = 0; item < logits.per_row; ++item) {
      const int column = logits.column_of(item);
      const Bias term = column < keys_left ? terms[column] : Bias{};
      logits.at(row, item) = fmaf(gpu::widen(term), log2_e, logits.at(row, item));
    }
  }
}

template <int keys>
QK_DEVICE void add_alibi(Accumulator<keys>& logits, const QueryRows& rows, int first_key) {
  const Sequence& sequence = rows.work.sequence;
  const float slope = -log2_e * rows.problem.alibi_slopes.at(sequence.index, rows.work.head);
  const PerRow distances = per_row([&](int row) {
    return static_cast<float>(rows.query(row) + sequence.diagonal - first_key - 2 * quad_lane());
  });
  logits.for_each([&](float& logit, int row, int item) {
    logit = fmaf(fabsf(distances[row] - logits.column_of(item)), slope, logit);
  });
}

/// Notes what taking K's mean away took from each row's logits, for this warp to read.
template <class Input>
QK_DEVICE void find_mean_logits(const QueryRows& rows, float* mean_logits) {
  __syncwarp();
#pragma unroll 1
  for (int row = 0; row < thread_rows; ++row) {
    const float sum = sum_over_quad(rows.problem.mean_logit<Input>(
        rows.work.sequence, rows.or_last(rows.query(row)), rows.work.head, quad_lane(), 4));
    if (quad_lane() == 0) mean_logits[rows.offset + row_of_thread(row)] = sum * log2_e;
  }
  __syncwarp();
}

/// Turns scores into base-2 logits.
template <int keys>
QK_DEVICE void adjust(Accumulator<keys>& scores, float scale, const float* mean_logits,
                      const QueryRows& rows, int first_key) {
  const AttentionProblem& problem = rows.problem;
  const PerRow scales = per_row([&](int row) {
    if (!problem.q_scales.is_per_token()) return scale;
    return scale * rows.scale_of(rows.or_last(rows.query(row)));
  });
  scores.for_each([&](float& score, int row, int) { score *= scales[row]; });

  if (problem.softcap != 0) {
    const PerRow means = problem.k_mean.is_present ? rows.read(mean_logits) : PerRow{};
    const gpu::SoftCap cap(problem.softcap * log2_e);
    scores.for_each(
        [&](float& logit, int row, int) { logit = cap.by_exponential(logit + means[row]); });
  }
  if (problem.alibi_slopes.is_present) add_alibi(scores, rows, first_key);
  if (problem.bias.type == DType::fp32) add_bias<float>(scores, rows, first_key);
  if (problem.bias.type == DType::fp16) add_bias<Fp16>(scores, rows, first_key);
  if (problem.bias.type == DType::bf16) add_bias<Bf16>(scores, rows, first_key);
}

}  // namespace quantkernels::hopper
