// How Hopper's GEMM clusters its blocks and splits K, and which tiles each block then takes.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <tuple>
#include <vector>

#include "generated/targets.hpp"
#include "gpu/hopper/gemm/plan.hpp"

namespace quantkernels::gpu::hopper::gemm {
namespace {

template <int tile_rows, int tile_columns>
struct Fp8Tile {
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
  static constexpr int block_k = k_block_bytes;
  static constexpr Accumulation accumulation = Accumulation::promoted;
};

DeviceProperties h100(int multiprocessors = 132) {
  DeviceProperties device;
  device.compute_units = multiprocessors;
  device.model = std::ranges::find(targets::served_devices, "sm_90", &ServedDevice::name)->model;
  return device;
}

GemmProblem dense(int m, int n, int k) {
  GemmProblem problem{};
  problem.groups = 1;
  problem.m = m;
  problem.n = n;
  problem.k = k;
  problem.out_type = DType::bf16;
  return problem;
}

/// Each tile inside the matrix must get each k-block once, and a cluster's blocks must agree.
template <class Tile>
void expect_exact_cover(const GemmProblem& problem, const DeviceProperties& device) {
  SCOPED_TRACE(testing::Message() << problem.groups << " x " << problem.m << " x " << problem.n
                                  << " x " << problem.k << " on " << device.compute_units);
  const Schedule schedule = Plan<Tile>(problem, device).schedule();
  const int blocks = schedule.clusters * schedule.cluster.blocks();
  ASSERT_LE(blocks, device.compute_units);

  using Place = std::tuple<int, int, int>;
  std::map<Place, std::vector<int>> taken;
  std::vector<std::vector<int>> lengths(blocks);
  for (int block = 0; block < blocks; ++block) {
    schedule.for_each<Tile>(problem, block, [&](const Work& work, bool /*is_transposed*/) {
      ASSERT_GT(work.k_blocks, 0);
      lengths[block].push_back(work.k_blocks);
      if (work.first_row >= work.row_end || work.first_column >= problem.n) return;
      std::vector<int>& counts = taken[{work.group, work.first_row, work.first_column}];
      counts.resize(schedule.k_blocks);
      for (int k = 0; k < work.k_blocks; ++k) ++counts.at(work.first_k_block + k);
    });
    // Otherwise one would wait for a multicast that never comes.
    EXPECT_EQ(lengths[block], lengths[block - block % schedule.cluster.blocks()]);
  }

  std::map<Place, std::vector<int>> wanted;
  for (int group = 0; group < problem.groups; ++group) {
    const RowRange rows = problem.rows_of(group);
    for (int row = rows.begin; row < rows.end; row += Tile::rows) {
      for (int column = 0; column < problem.n; column += Tile::columns) {
        wanted[{group, row, column}].assign(ceil_div(problem.k, Tile::block_k), 1);
      }
    }
  }
  EXPECT_TRUE(taken == wanted);
}

TEST(GemmSchedule, TakesEveryTileAndKBlockOnce) {
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed): runs must repeat.
  const auto up_to = [&](int bits) {
    return static_cast<int>(1 + random() % (2U << random() % bits));
  };
  for (int trial = 0; trial < 300; ++trial) {
    GemmProblem problem = dense(up_to(11), up_to(13), up_to(13));
    problem.groups = trial % 3 == 0 ? 1 : up_to(3);
    std::vector<std::int32_t> offsets(problem.groups + 1);
    for (std::int32_t& offset : offsets) offset = static_cast<int>(random() % (problem.m + 1));
    std::ranges::sort(offsets);
    problem.group_rows = offsets.data();
    problem.has_group_offsets = trial % 6 == 1;
    problem.has_row_counts = trial % 6 == 2;
    const DeviceProperties device = h100(trial % 5 == 0 ? 114 : 132);
    expect_exact_cover<Fp8Tile<64, 32>>(problem, device);
    expect_exact_cover<Fp8Tile<128, 192>>(problem, device);
  }
}

// These are the shapes with which gemm/default_choice_test.cpp runs such clusters on a GPU.
TEST(GemmPlan, OneWaveOfTilesRunsInClustersOfFour) {
  const auto cluster_of = [](const GemmProblem& problem) {
    const Cluster cluster = Plan<Fp8Tile<64, 32>>(problem, h100()).schedule().cluster;
    return std::pair(cluster.rows, cluster.columns);
  };
  EXPECT_EQ(cluster_of(dense(45, 3490, 6160)), std::pair(1, 4));
  EXPECT_EQ(cluster_of(dense(100, 1680, 3088)), std::pair(2, 2));
  expect_exact_cover<Fp8Tile<64, 32>>(dense(45, 3490, 6160), h100());
  expect_exact_cover<Fp8Tile<64, 32>>(dense(100, 1680, 3088), h100());
}

TEST(GemmPlan, LargeWeightsAreSharedByATransposedCluster) {
  using Tile = Fp8Tile<128, 128>;
  const GemmProblem problem = dense(384, 28672, 8192);
  EXPECT_TRUE(Plan<Tile>(problem, h100()).schedule().transposes);
  expect_exact_cover<Tile>(problem, h100());
}

TEST(GemmPlan, SplitsKOnlyWhereTheBitsMayDependOnM) {
  using Tile = Fp8Tile<64, 64>;
  GemmProblem problem = dense(1, 512, 32768);
  EXPECT_GT(Plan<Tile>(problem, h100()).splits(), 1);
  EXPECT_LE(Plan<Tile>(problem, h100()).splits() * 512 / Tile::columns, 132);
  problem.batch_invariant = true;
  EXPECT_EQ(Plan<Tile>(problem, h100()).splits(), 1);
}

}  // namespace
}  // namespace quantkernels::gpu::hopper::gemm
