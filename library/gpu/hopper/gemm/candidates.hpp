// The ways in which an instance may tile a problem: its size along the free axis, its cluster and
// split-K.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "base/kernel.hpp"
#include "gpu/hopper/gemm/layout.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// One way to run a problem on an instance.
struct Candidate {
  Tiling tiling;
  int resident_blocks;  ///< On a multiprocessor, which they divide the shared memory of.
};

/// A cluster of more than two lies within one of up to eight GPCs, each with an even number of
/// multiprocessors. The driver tells how many fit only once there is a context. So this has the
/// sizes that give its answers for the 132 of an H100 or H200, and otherwise assumes the worst. If
/// fewer fit, the rest merely wait.
inline int resident_clusters(const Candidate& candidate, const DeviceProperties& device) {
  const int blocks = candidate.tiling.cluster.blocks();
  const int resident = candidate.resident_blocks;
  if (device.compute_units != 132 || blocks <= 2) {
    const int idle = 8 * (blocks % 2 == 0 ? blocks - 2 : blocks - 1);
    return resident * std::max((device.compute_units - idle) / blocks, 1);
  }
  int clusters = 0;
  for (const int gpc : {18, 18, 16, 16, 16, 16, 16, 8}) clusters += resident * gpc / blocks;
  return clusters;
}

/// Of a multiprocessor. The driver keeps 1 KiB for each block.
inline constexpr int shared_memory_bytes = 228 * 1024;

/// Absent if the blocks' memory would not hold a pipeline, or if they could not exchange their
/// sums.
inline std::optional<SharedLayout> layout_of(Tile tile, const GemmProblem& problem,
                                             const DeviceProperties& device,
                                             const Candidate& candidate) {
  const Tiling& tiling = candidate.tiling;
  const double most_units = 1.0 * problem.groups *
                            ceil_div(problem.m, tiling.rows * tiling.cluster.rows) *
                            ceil_div(problem.n, tiling.columns * tiling.cluster.columns);
  const bool is_one_wave = most_units <= resident_clusters(candidate, device);
  if (tiling.cluster.splits > 1 && !is_one_wave) return std::nullopt;
  const int budget = shared_memory_bytes / candidate.resident_blocks - 1024;
  const auto with = [&](int passes, int stages) -> std::optional<SharedLayout> {
    const auto layout = SharedLayout::of(tile, tiling, problem, budget, is_one_wave, passes);
    return layout.stages >= stages && layout.bytes <= budget ? std::optional(layout) : std::nullopt;
  };
  if (const auto layout = with(1, least_stages + 1)) return layout;
  // Where few tiles share b, it comes from DRAM, and a fourth stage is worth a second pass.
  const int rows = problem.has_group_offsets ? problem.m / problem.groups : problem.m;
  if (rows <= 512 && problem.k >= 16 * tile.block_k()) {
    if (const auto layout = with(2, least_stages + 1)) return layout;
  }
  for (const int passes : {1, 2, 4}) {
    if (const auto layout = with(passes, least_stages)) return layout;
  }
  return std::nullopt;
}

inline Schedule schedule_of(Tile tile, const GemmProblem& problem, const DeviceProperties& device,
                            const Candidate& candidate) {
  return {problem, candidate.tiling, ceil_div(problem.k, tile.block_k()),
          resident_clusters(candidate, device)};
}

/// Calls `visit(candidate)` for the tile's sizes that suit a cluster: the largest, and those that
/// just fill each of the next few numbers of waves.
template <class Visit>
void for_each_size(Tile tile, const GemmProblem& problem, const DeviceProperties& device,
                   Candidate candidate, Visit visit) {
  Tiling& tiling = candidate.tiling;
  const Cluster cluster = tiling.cluster;
  const auto rows_at = [&](std::int64_t height) {
    return static_cast<int>(
        round_up(ceil_div(problem.m, height * cluster.rows), tile.is_upright() ? 8 : tile.step));
  };
  const int least_height = ceil_div(problem.m, tile.rows * cluster.rows);
  if (problem.has_group_offsets) {
    // Room for a group of twice the mean, so that few need a second tile.
    const int roomy = round_up(std::min(2 * std::min(problem.typical_rows(), 1024) + 16, problem.m),
                               16 * cluster.rows);
    tiling.rows = std::min(roomy / cluster.rows, tile.rows);
  } else {
    tiling.rows = rows_at(least_height);
  }
  if (tile.is_upright()) {
    const int narrowest = problem.has_nonlinear_epilogue() ? tile.columns : strip_size;
    for (tiling.columns = tile.columns; tiling.columns >= narrowest; tiling.columns -= tile.step)
      visit(candidate);
    return;
  }
  visit(candidate);
  if (problem.groups_differ()) {
    for (tiling.rows -= 16; tiling.rows >= 112; tiling.rows -= 16) visit(candidate);
    return;
  }
  const std::int64_t width =
      std::int64_t{problem.groups} * ceil_div(problem.n, tile.columns * cluster.columns);
  const int clusters = resident_clusters(candidate, device);
  std::int64_t waves = ceil_div(least_height * width, clusters);
  for (int tries = cluster.splits > 1 ? 1 : 4; tries > 0 && tiling.rows > tile.step; --tries) {
    const int rows = rows_at(waves * clusters / width);
    if (rows < tiling.rows) {
      tiling.rows = rows;
      visit(candidate);
    }
    waves = std::max(
        waves + 1,
        ceil_div(ceil_div(problem.m, std::max(tiling.rows - tile.step, 1) * cluster.rows) * width,
                 clusters));
  }
}

template <class Visit>
void for_each_candidate(Tile tile, const GemmProblem& problem, const DeviceProperties& device,
                        Visit visit) {
  constexpr std::array<Cluster, 8> planes{
      {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}}};
  const int k_blocks = ceil_div(problem.k, tile.block_k());
  const bool may_split = !tile.is_upright() && !problem.groups_differ() && !problem.has_k_offsets &&
                         !problem.batch_invariant;
  for (Cluster cluster : planes) {
    // A gate's rows come in two copies, and row counts may leave a second block nothing.
    const int most_rows = problem.has_row_counts ? 1 : problem.is_gated() ? 2 : 4;
    if (cluster.rows > most_rows || (cluster.rows - 1) * tile.step >= problem.typical_rows())
      continue;
    for (const int splits : {1, 2, 3, 4, 5, 6, 8}) {
      cluster.splits = splits;
      if (splits > (may_split ? k_blocks : 1) || cluster.blocks() > Cluster::max_blocks) break;
      // Blocks without a cluster are spread unevenly if two fit, which only widening repays.
      const int most_resident =
          cluster.blocks() > 1 || tile.is_mixed() ? tile.resident_blocks() : 1;
      for (int resident = 1; resident <= most_resident; ++resident) {
        for_each_size(tile, problem, device, {{0, tile.columns, cluster}, resident}, visit);
      }
    }
  }
}

}  // namespace quantkernels::gpu::hopper::gemm
