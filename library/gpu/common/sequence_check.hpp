// Reports attention's sequences whose lengths or offsets are out of range.
#pragma once

#include <cstdint>

#include "gpu/arch/maximum.hpp"
#include "gpu/common/nan.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::inline common {

/// A kernel's tiles make an invalid sequence NaN, but reach only to `max_seqlen_q`.
QK_DEVICE void mark_rows_past_bound(const AttentionProblem& problem, int index, int lane,
                                    int lanes) {
  const TokenSpan span = problem.given_queries(index);
  if (span.length > problem.most_queries) return;
#pragma unroll 1
  for (int query = problem.queries; query < span.length; ++query) {
#pragma unroll 1
    for (int head = 0; head < problem.heads; ++head) {
      const int token = span.first + query;
      const std::int64_t row = index * problem.out.batch_stride + token * problem.out.token_stride +
                               head * problem.out.head_stride;
#pragma unroll 1
      for (int at = lane; at < problem.value_size; at += lanes) {
        store_nan(problem.out.data, row + at, problem.out_type);
      }
      if (problem.lse.data != nullptr)
        *problem.lse.row<float>(index, token, head) = __builtin_nanf("");
    }
  }
}

/// Wave number `wave` of the grid's `waves` checks its share. Few have any, and their loads bring
/// in what the kernel reads next, so this costs less than a launch of its own.
template <int wave_size>
QK_DEVICE void report_bad_sequences(const AttentionProblem& problem, IndexErrorFlag flag,
                                    std::int64_t wave, std::int64_t waves) {
  if (!problem.has_lengths()) return;
  const int lane = unhoisted_thread_index() % wave_size;
#pragma unroll 1
  for (std::int64_t next = wave * wave_size; next < problem.batches; next += waves * wave_size) {
    const auto first = static_cast<int>(next);
    const int end = clamped(first + wave_size, 0, problem.batches);
    const bool is_bad = first + lane < end && !problem.sequence(first + lane).is_valid;
    if (largest_in_lanes<wave_size>(is_bad ? 1 : 0, wave_size) == 0) continue;
    flag.raise(IndexError::sequence);
#pragma unroll 1
    for (int index = first; index < end; ++index)
      mark_rows_past_bound(problem, index, lane, wave_size);
  }
}

}  // namespace quantkernels::gpu::inline common
