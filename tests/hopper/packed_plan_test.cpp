// Which schedule the packed kernels choose, and how the fixed one divides the keys.
#include "gpu/hopper/attention/packed_plan.hpp"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "packed_problem.hpp"

namespace quantkernels::gpu::hopper::attention {
namespace {

using Plan = PackedPlan<Shape>;
using StreamK = PackedSchedule<Shape>;

Plan plan_of(const AttentionProblem& problem, bool may_split = true) {
  DeviceProperties device{};
  device.compute_units = 132;
  device.model.dram_rate = 33000;
  return {problem, device, may_split};
}

/// Expects a tile's blocks to take its keys in order, each of them some.
void expect_each_key_once(const FixedSchedule& fixed, int tile, int key_tiles) {
  const int blocks = fixed.tile_blocks.value();
  std::vector<PassPart> parts;
  for (int block = tile * blocks; block < (tile + 1) * blocks; ++block) {
    PassPart part = fixed.part_of(block);
    EXPECT_EQ(part.sequence * fixed.sequence_tiles.value() + part.pass, tile);
    if (fixed.cut(part, key_tiles, StreamK::overhead_steps)) parts.push_back(part);
  }
  ASSERT_FALSE(parts.empty());
  int end = 0;
  for (int rank = 0; const PassPart& part : parts) {
    EXPECT_EQ(part.rank, rank++);
    EXPECT_EQ(part.shares, std::ssize(parts));
    const int begin = StreamK::key_tile_at(part.before, part, key_tiles);
    EXPECT_EQ(begin, end);
    end = StreamK::key_tile_at(part.steps - part.after, part, key_tiles);
    EXPECT_TRUE(end > begin || key_tiles == 0);
  }
  EXPECT_EQ(end, key_tiles);
}

TEST(PackedPlan, AFixedScheduleTakesEachKeyOnceAtAnyLength) {
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed): runs must repeat.
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  int split_plans = 0;
  for (int trial = 0; trial < 1000 && !HasFailure(); ++trial) {
    const int kv_heads = up_to(4);
    const AttentionProblem problem = problem_of(up_to(up_to(20)), up_to(up_to(100)),
                                                up_to(up_to(90000)), kv_heads * up_to(8), kv_heads);
    const Plan plan = plan_of(problem);
    EXPECT_LE(plan.blocks(), 132);
    if (plan.choice == Plan::Choice::stream_k) continue;
    const int tiles = problem.batches * plan.fixed.sequence_tiles.value();
    EXPECT_EQ(tiles, problem.batches * kv_heads * plan.stream_k.row_tiles_of(problem.queries));
    EXPECT_EQ(plan.fixed.part_of(plan.fixed.blocks).sequence, problem.batches);
    split_plans += plan.fixed.tile_blocks.value() > 1 ? 1 : 0;
    expect_each_key_once(plan.fixed, up_to(tiles) - 1, up_to(problem.keys / Shape::keys + 2) - 1);
  }
  EXPECT_GT(split_plans, 300);
}

TEST(PackedPlan, TheLengthsChooseWhereTheirBoundCannot) {
  const Plan plan = plan_of(problem_of(32, 4, 131072, 16, 2));
  ASSERT_EQ(plan.choice, Plan::Choice::by_lengths);
  EXPECT_TRUE(plan.prefers_fixed(32, 32 * 32));
  EXPECT_TRUE(plan.prefers_fixed(4, 4 + 31));
  EXPECT_FALSE(plan.prefers_fixed(1024, 1024 + 31));
}

TEST(PackedPlan, ShortSequencesAreNotSplit) {
  EXPECT_FALSE(plan_of(problem_of(8, 4, 256, 32, 8)).splits());
  EXPECT_FALSE(plan_of(problem_of(200, 20, 700, 32, 8)).splits());
  EXPECT_TRUE(plan_of(problem_of(200, 20, 70000, 32, 8)).splits());
}

TEST(PackedPlan, NothingIsSplitWithoutWorkspace) {
  for (const int batches : {1, 4, 200}) {
    const AttentionProblem problem = problem_of(batches, 20, 70000, 32, 8);
    EXPECT_GT(plan_of(problem).partial_rows(), 0);
    EXPECT_EQ(plan_of(problem, false).partial_rows(), 0);
  }
}

// The time chooses the instance, and so the bits.
TEST(PackedPlan, UnderBatchInvariantTheTimeIgnoresTheBatch) {
  AttentionProblem alone = problem_of(1, 20, 300, 32, 8);
  AttentionProblem among_others = problem_of(50, 900, 70000, 32, 8);
  alone.kv_lengths.type = DType::none;
  alone.batch_invariant = among_others.batch_invariant = true;
  EXPECT_EQ(plan_of(alone).time, plan_of(among_others).time);
  EXPECT_FALSE(plan_of(among_others).splits());
}

}  // namespace
}  // namespace quantkernels::gpu::hopper::attention
