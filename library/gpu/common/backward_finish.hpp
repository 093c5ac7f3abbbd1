// The small kernels that end attention's backward pass: the sinks' gradient, and the check of
// lengths.
#pragma once

#include <array>
#include <cstdint>

#include "gpu/common/offset_check.hpp"
#include "problem/attention_backward.hpp"

namespace quantkernels::gpu::inline common {

struct SinkSums {
  static constexpr int threads = 256;

  AttentionBackwardProblem problem;
  void* workspace;
  std::int64_t first_block;
};

/// A block takes a head.
template <class Target>
__global__ void __launch_bounds__(SinkSums::threads) sum_sinks_kernel(const SinkSums sums) {
  __shared__ float by_thread[SinkSums::threads];
  const AttentionBackwardProblem& problem = sums.problem;
  const auto head = static_cast<int>(sums.first_block + block_index());
  float sum = 0;
  for (int batch = 0; batch < problem.forward.batches; ++batch) {
    const Sequence sequence = problem.forward.sequence(batch);
    const RowStatistics* rows = problem.statistics(sums.workspace, sequence, head);
    for (int query = thread_index(); query < sequence.queries; query += SinkSums::threads) {
      sum += rows[query].grad_sink;
    }
  }
  for (int half = SinkSums::threads / 2; half > 0; half /= 2) {
    if (thread_index() >= half && thread_index() < 2 * half) by_thread[thread_index()] = sum;
    block_barrier();
    if (thread_index() < half) sum += by_thread[thread_index() + half];
  }
  if (thread_index() == 0) problem.grad_sinks[head * problem.grad_sinks_stride] = sum;
}

struct LengthCheck {
  AttentionProblem forward;
  std::array<MarkedResult, 3> gradients;
  IndexErrorFlag flag;
};

/// A bad offset may spoil other sequences' tiles, so it makes the whole gradients NaN.
template <class Target>
__global__ void __launch_bounds__(OffsetCheck::threads)
    check_lengths_kernel(const LengthCheck check) {
  bool is_broken = false;
#pragma unroll 1
  for (int batch = thread_index(); batch < check.forward.batches; batch += OffsetCheck::threads) {
    is_broken |= !check.forward.sequence(batch).is_valid;
  }
  if (largest_in_block<Target::wave_size>(is_broken ? 1 : 0, OffsetCheck::threads) == 0) return;
  if (thread_index() == 0) check.flag.raise(IndexError::sequence);
  QK_UNROLL for (const MarkedResult& gradient : check.gradients)
      gradient.mark_share(OffsetCheck::blocks, OffsetCheck::threads);
}

template <class Target>
void finish_backward(const AttentionBackwardProblem& problem, const Launch& call) {
  const AttentionProblem& forward = problem.forward;
  if (problem.grad_sinks != nullptr) {
    SinkSums sums{problem, call.workspace, 0};
    launch_in_parts<Target, sum_sinks_kernel<Target>>(forward.heads, {.threads = SinkSums::threads},
                                                      call, sums);
  }
  if (!forward.has_lengths()) return;
  const auto marked = [&](const HeadTensor& tensor, bool is_of_queries, int size) {
    const Indices& starts = is_of_queries ? forward.cu_seqlens_q : forward.cu_seqlens_k;
    return MarkedResult{tensor.data, forward.input_type}
        .add_axis(size, 1)
        .add_axis(is_of_queries ? forward.heads : forward.kv_heads, tensor.head_stride)
        .add_axis(is_of_queries ? forward.query_tokens : forward.key_tokens, tensor.token_stride)
        .add_axis(starts.is_present() ? 1 : forward.batches, tensor.batch_stride);
  };
  launch<Target, check_lengths_kernel<Target>>(
      {.blocks = OffsetCheck::blocks, .threads = OffsetCheck::threads}, call,
      LengthCheck{forward,
                  {marked(problem.grad_q, true, forward.head_size),
                   marked(problem.grad_k, false, forward.head_size),
                   marked(problem.grad_v, false, forward.value_size)},
                  call.index_error});
}

}  // namespace quantkernels::gpu::inline common
