// The kernel that comes before the passes, and finds each row's delta.
#pragma once

#include <cstdint>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/exponential.hpp"
#include "gpu/common/backward_tile_grid.hpp"
#include "gpu/common/pdl.hpp"
#include "problem/attention_backward.hpp"

namespace quantkernels::gpu::hopper::attention_backward {

inline constexpr int most_passes = 4;

struct StatisticsParameters {
  static constexpr int threads = 256;
  static constexpr int row_lanes = 4;
  static constexpr int rows = threads / row_lanes;

  AttentionBackwardProblem problem;
  void* workspace;
  BackwardTileGrid grid;
  int* tickets;
  std::int64_t first_block = 0;
};

QK_DEVICE float sink_of(const AttentionProblem& forward, int head) {
  return forward.sinks.is_present ? forward.sinks.at(0, head) : minus_infinity;
}

/// It leaves the whole LSE in `log_sum`. The dQ pass adds a `max` where that is too coarse.
template <class Target, class Element>
__global__ void __launch_bounds__(StatisticsParameters::threads)
    statistics_kernel(const StatisticsParameters parameters) {
  constexpr int lanes = StatisticsParameters::row_lanes;
  const AttentionBackwardProblem& problem = parameters.problem;
  const AttentionProblem& forward = problem.forward;
  pdl_wait_and_release();
  if (block_index() == 0 && thread_index() < most_passes) parameters.tickets[thread_index()] = 0;
  const auto [batch, first, head] = parameters.grid.place(parameters.first_block + block_index());
  const Sequence sequence = forward.sequence(batch);
  if (first < 0 || first >= sequence.queries) return;
  const int query = min(first + thread_index() / lanes, sequence.queries - 1);
  const auto vectors_of = [&](const HeadTensor& tensor) {
    return reinterpret_cast<const Words<4>*>(
        AttentionProblem::query_row<const Element>(tensor, sequence, query, head));
  };

  float sum = 0;
#pragma unroll 4
  for (int vector = thread_index() % lanes; vector < forward.value_size / 8; vector += lanes) {
    const Words<4> gradient = vectors_of(problem.grad_out)[vector];
    const Words<4> out = vectors_of(forward.out)[vector];
    QK_UNROLL for (int word = 0; word < 4; ++word) {
      float left[2], right[2];
      unpack<Element>(gradient.at[word], left);
      unpack<Element>(out.at[word], right);
      sum = fmaf(left[0], right[0], fmaf(left[1], right[1], sum));
    }
  }
  QK_UNROLL for (int mask = 1; mask < lanes; mask *= 2) sum += shuffle_xor(sum, mask);
  if (thread_index() != (query - first) * lanes) return;
  const RowStatistics row = problem.given_statistics(sequence, query, head, sum, log2_e);
  const float lse = row.max;
  problem.statistics(parameters.workspace, sequence, head)[query] = {
      0, lse, row.delta, -row.delta * fast_exp2(sink_of(forward, head) * log2_e - lse)};
}

QK_DEVICE bool is_coarse(float log_sum) { return RowStatistics{log_sum}.is_coarse(); }

}  // namespace quantkernels::gpu::hopper::attention_backward
