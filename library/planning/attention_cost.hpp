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
                                 const DeviceProperties& device) {
  constexpr double dram_efficiency = 0.92;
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

struct TypicalWaves {
  double waves;  ///< Each is one tile of queries per compute unit.
  int keys;      ///< That such a tile goes through.
};

inline TypicalWaves typical_waves(const AttentionProblem& problem, int tile_queries,
                                  int compute_units) {
  const auto [batches, queries, keys] = problem.typical();
  const double tiles = 1.0 * batches * problem.heads * ceil_div(queries, tile_queries);
  const double waves = std::ceil(tiles / std::max(compute_units, 1));
  // A single wave lasts as long as its longest tile.
  const int end = waves > 1 ? std::min((queries + tile_queries) / 2, queries) : queries;
  return {waves, typical_keys(problem, tile_queries, end)};
}

}  // namespace quantkernels::inline planning
