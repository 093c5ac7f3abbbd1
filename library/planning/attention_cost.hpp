// How much work a prefill kernel finds in a typical call, for its cost.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/integers.hpp"
#include "base/kernel.hpp"
#include "problem/attention.hpp"

namespace quantkernels::inline planning {

/// The keys that any of the `count` queries before `end` sees.
inline int typical_keys(const AttentionProblem& problem, int count, int end) {
  const TypicalSizes sizes = problem.typical();
  const Sequence sequence = problem.sequence_like(sizes.queries, sizes.keys);
  const KeyRange visible = problem.visible_keys(sequence, std::max(end - count, 0), end - 1);
  return visible.end - visible.begin;
}

/// The time of a kernel whose arithmetic takes `time`, and overlaps one read of the KV cache.
inline double beside_cache_reads(double time, const AttentionProblem& problem,
                                 const DeviceProperties& device, double dram_efficiency = 0.92) {
  const TypicalSizes sizes = problem.typical();
  const int columns =
      problem.head_size + (problem.head_size > max_head_size ? 0 : problem.value_size);
  const double bytes = 1.0 * sizes.batches * problem.kv_heads * columns *
                       size_of(problem.value_type) *
                       typical_keys(problem, sizes.queries, sizes.queries);
  const double reading =
      bytes / (dram_efficiency * device.model.dram_rate * std::max(device.compute_units, 1));
  // Little more than the larger.
  return std::sqrt(std::hypot(time * time, reading * reading));
}

}  // namespace quantkernels::inline planning
