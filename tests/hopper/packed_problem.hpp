// A kernel's shape and causal problems, for the tests of the packed kernels' schedules.
#pragma once

#include "problem/attention.hpp"

namespace quantkernels::gpu::hopper::attention {

struct Shape {
  static constexpr int queries = 128;
  static constexpr int keys = 128;
  static constexpr int tile_steps = 90;
  static constexpr double overhead_time = 4;
  static double tile_time(const AttentionProblem& /*problem*/) { return 1.4; }
};

inline AttentionProblem problem_of(int batches, int queries, int keys, int heads, int kv_heads) {
  AttentionProblem problem{};
  problem.batches = batches;
  problem.queries = queries;
  problem.keys = keys;
  problem.heads = heads;
  problem.kv_heads = kv_heads;
  problem.head_size = problem.value_size = 128;
  problem.value_type = DType::bf16;
  problem.kv_lengths.type = DType::int32;
  problem.window_left = unbounded_window;
  problem.most_queries = max_attention_extent;
  return problem;
}

}  // namespace quantkernels::gpu::hopper::attention
