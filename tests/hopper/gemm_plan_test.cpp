// How Hopper's GEMM may tile a problem, divide shared memory and deal out the tiles.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "generated/targets.hpp"
#include "gpu/hopper/gemm/candidates.hpp"
#include "gpu/hopper/gemm/plan.hpp"

namespace quantkernels::gpu::hopper::gemm {
namespace {

constexpr Tile narrow{Form::transposed, 128, 64, 8, 1, Accumulation::promoted};
constexpr Tile wide{Form::transposed, 176, 256, 16, 1, Accumulation::in_place};
constexpr Tile tall{Form::transposed, 256, 128, 8, 2, Accumulation::in_place};
constexpr Tile scaled{Form::transposed, 112, 256, 8, 1, Accumulation::fully_scaled};
constexpr Tile upright{Form::upright, 128, 256, 32, 1, Accumulation::block_scaled};
constexpr Tile narrow_mixed{Form::transposed, 64, 64, 16, 2, Accumulation::promoted, 4};
constexpr Tile mixed{Form::transposed, 144, 128, 16, 2, Accumulation::promoted, 8};
constexpr Tile folded{Form::transposed, 256, 128, 16, 2, Accumulation::in_place, 4};
constexpr Tile folded_bytes{Form::transposed, 192, 128, 16, 2, Accumulation::in_place, 8};
constexpr std::array tiles{narrow,       wide,  tall,   scaled,      upright,
                           narrow_mixed, mixed, folded, folded_bytes};

DeviceProperties h100(int multiprocessors = 132) {
  DeviceProperties device;
  device.compute_units = multiprocessors;
  device.model = std::ranges::find(targets::served_devices, "sm_90", &ServedDevice::name)->model;
  device.model.l2_bytes = 50 << 20;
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

/// Calls `check(tile, problem, device, candidate, layout)` for all the ways to run seeded problems.
template <class Check>
void for_seeded_candidates(int trials, Check check) {
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed): runs must repeat.
  const auto up_to = [&](int bits) {
    return static_cast<int>(1 + random() % (2U << random() % bits));
  };
  for (int trial = 0; trial < trials && !testing::Test::HasFailure(); ++trial) {
    GemmProblem problem = dense(up_to(13), up_to(12), up_to(13));
    problem.groups = trial % 3 == 0 ? 1 : up_to(3);
    std::vector<std::int32_t> offsets(problem.groups + 1);
    for (std::int32_t& offset : offsets) offset = static_cast<int>(random() % (problem.m + 1));
    std::ranges::sort(offsets);
    problem.group_bounds = {offsets.data(), 1, 0, DType::int32};
    problem.has_group_offsets = trial % 6 == 1;
    problem.has_row_counts = trial % 6 == 2;
    if (trial % 7 < 2) problem.out_type = DType::fp32;
    const DeviceProperties device = h100(std::array{132, 132, 114, 16}[trial % 4]);
    const Tile tile = tiles[random() % tiles.size()];
    if (trial % 7 == 2 && tile.strips() == 2) problem.out_type = DType::e4m3;
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    int found = 0;
    for_each_candidate(tile, problem, device, [&](const Candidate& candidate) {
      const auto layout = layout_of(tile, problem, device, candidate);
      if (layout) ++found, check(tile, problem, device, candidate, *layout);
    });
    EXPECT_GT(found, 0);
  }
}

/// Each row of each column of tiles must get each k-block once, and be finished by one block.
void expect_exact_cover(Tile tile, const GemmProblem& problem, const DeviceProperties& device,
                        const Candidate& candidate, const SharedLayout& layout) {
  const Schedule schedule = schedule_of(tile, problem, device, candidate);
  const Cluster cluster = schedule.cluster();
  const int k_blocks = ceil_div(problem.k, tile.block_k());
  ASSERT_LE(schedule.blocks(), device.compute_units * candidate.resident_blocks);

  using Ranges = std::vector<std::pair<int, int>>;
  std::map<std::tuple<int, int, int>, Ranges> k_by_tile;
  std::map<std::pair<int, int>, Ranges> rows_by_column;
  std::vector<std::vector<int>> lengths(schedule.blocks());
  for (int block = 0; block < schedule.blocks(); ++block) {
    const int rank = block % cluster.blocks();
    schedule.for_each(problem, block / cluster.blocks(), rank, [&](const Work& work) {
      ASSERT_GT(work.k_blocks, 0);
      ASSERT_LE(work.rows, candidate.tiling.rows);
      lengths[block].push_back(work.k_blocks);
      if (work.rows == 0 || work.first_column >= problem.n) return;
      k_by_tile[{work.group, work.first_row, work.first_column}].emplace_back(
          work.first_k_block, work.first_k_block + work.k_blocks);
      const IndexRange own = schedule.rows_to_finish(work.rows, rank);
      rows_by_column[{work.group, work.first_column}].emplace_back(work.first_row + own.begin,
                                                                   work.first_row + own.end);
    });
    // Otherwise one would wait for a multicast that never comes.
    ASSERT_EQ(lengths[block], lengths[block - rank % cluster.plane()]);
    ASSERT_TRUE(lengths[block].size() <= 1 || !layout.is_last_work);
  }

  const auto tile_exactly = [](Ranges& ranges, int begin, int end) {
    std::ranges::sort(ranges);
    return std::ranges::all_of(
               ranges,
               [&](auto range) { return std::exchange(begin, range.second) == range.first; }) &&
           begin == end;
  };
  for (auto& [place, ranges] : k_by_tile) ASSERT_TRUE(tile_exactly(ranges, 0, k_blocks));
  for (int group = 0; group < problem.groups; ++group) {
    const IndexRange rows = problem.rows_of(group);
    for (int column = 0; column < problem.n; column += candidate.tiling.columns) {
      ASSERT_TRUE(tile_exactly(rows_by_column[{group, column}], rows.begin, rows.end));
    }
  }
}

TEST(GemmSchedule, TakesEveryTileAndKBlockOnce) { for_seeded_candidates(200, expect_exact_cover); }

TEST(GemmLayout, PartsThatAreUsedTogetherLieApart) {
  for_seeded_candidates(2000, [](Tile tile, const GemmProblem&, const DeviceProperties&,
                                 const Candidate& candidate, const SharedLayout& layout) {
    const Tiling& tiling = candidate.tiling;
    const int operands = layout.stages * layout.stage_bytes;
    const int staging_end = layout.staging + tile.consumers() * layout.staging_bytes;
    ASSERT_LE(tiling.rows, tile.rows);
    ASSERT_EQ(tiling.rows % (tile.is_upright() ? 8 : tile.step), 0);
    ASSERT_LE((layout.bytes + 1024) * candidate.resident_blocks, shared_memory_bytes);
    ASSERT_EQ((layout.a | layout.stage_bytes | layout.staging | layout.staging_bytes) % 1024, 0);
    ASSERT_TRUE(layout.is_last_work || layout.staging >= operands);
    ASSERT_GE(layout.barriers, std::max(operands, staging_end));
    const int rows_read = tile.is_upright() ? tile.rows : std::max(tiling.rows, 16);
    ASSERT_GE(layout.bytes, operands + (rows_read - tiling.rows) * panel_row_bytes);
    if (tiling.cluster.splits == 1) return;
    const int inbox_end =
        layout.inbox + tiling.cluster.splits * tiling.rows_per_split() * tiling.columns * 4;
    ASSERT_TRUE(layout.is_last_work);
    ASSERT_LE(inbox_end, layout.barriers);
    ASSERT_TRUE(layout.inbox == 0 ? inbox_end <= layout.staging
                                  : layout.inbox >= std::max(operands, staging_end));
  });
}

// Many waves leave no smaller tile to fall back on, and fp32 results take the most staging.
TEST(GemmPlan, EachWholeTileFitsBesideItsResults) {
  GemmProblem problem = dense(1 << 20, 8192, 4096);
  problem.out_type = problem.bias_type = DType::fp32;
  for (const Tile tile : tiles)
    EXPECT_GE(plan_of(tile, problem, h100()).layout.stages, least_stages);
}

TEST(GemmPlan, ATileThatCannotFitIsAnError) {
  constexpr Tile too_large{Form::transposed, 256, 256, 16, 2, Accumulation::in_place, 8};
  EXPECT_THROW(plan_of(too_large, dense(1 << 20, 8192, 4096), h100()), Error);
}

TEST(GemmPlan, SplitsKOnlyWhereTheBitsMayDependOnM) {
  GemmProblem problem = dense(1, 512, 32768);
  EXPECT_GT(plan_of(narrow, problem, h100()).schedule.cluster().splits, 1);
  problem.batch_invariant = true;
  EXPECT_EQ(plan_of(narrow, problem, h100()).schedule.cluster().splits, 1);
}

// 128 rows would leave a second wave to 8 blocks.
TEST(GemmPlan, RowsFitTheBatch) {
  constexpr Tile tile{Form::transposed, 144, 256, 8, 1, Accumulation::promoted};
  const Plan plan = plan_of(tile, dense(534, 7168, 8192), h100());
  EXPECT_EQ(plan.schedule.tiling().rows, 136);
  EXPECT_TRUE(plan.layout.is_last_work);
}

TEST(GemmPlan, FollowsTheDevicesBandwidth) {
  DeviceProperties faster = h100();
  faster.model.dram_rate *= 1.4;
  const GemmProblem problem = dense(1, 28672, 8192);
  EXPECT_GT(plan_of(narrow, problem, h100()).microseconds,
            1.25 * plan_of(narrow, problem, faster).microseconds);
}

TEST(GemmPlan, TakesTheLargestSizes) {
  for (const Tile tile : tiles) {
    for (GemmProblem problem : {dense(max_gemm_extent, 512, 16), dense(512, max_gemm_extent, 16),
                                dense(1, 1, max_gemm_extent)}) {
      for (const bool has_offsets : {false, true}) {
        problem.has_group_offsets = has_offsets;
        const Plan plan = plan_of(tile, problem, h100());
        EXPECT_GT(plan.schedule.blocks(), 0);
        EXPECT_GE(plan.schedule.tiling().rows, 8);
      }
    }
  }
}

}  // namespace
}  // namespace quantkernels::gpu::hopper::gemm
