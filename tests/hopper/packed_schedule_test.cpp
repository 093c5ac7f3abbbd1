// How the packed kernels' teams divide a batch of uneven sequences.
#include "gpu/hopper/attention/packed_schedule.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "packed_problem.hpp"

namespace quantkernels::gpu::hopper::attention {
namespace {

using Packed = PackedSchedule<Shape>;

Packed schedule_of(const AttentionProblem& problem, int multiprocessors = 132, bool splits = true) {
  Packed schedule(problem, multiprocessors);
  schedule.deal(problem, splits);
  return schedule;
}

struct TakenPart {
  int team;
  PassPart part;
};

/// By sequence and pass, in the order of the teams.
std::map<std::pair<int, int>, std::vector<TakenPart>> deal(const Packed& schedule,
                                                           const std::vector<Passes>& batch) {
  const int sequences = static_cast<int>(batch.size());
  std::int64_t total = 0;
  for (const Passes& passes : batch) total += passes.size();
  const auto size = std::max<std::int64_t>(ceil_div(total, schedule.teams), schedule.least_size());
  std::map<std::pair<int, int>, std::vector<TakenPart>> taken;
  for (int team = 0; team < schedule.teams; ++team) {
    int first = 0;
    std::int64_t skipped = team * size;
    while (first < sequences && batch[first].size() <= skipped) skipped -= batch[first++].size();
    StreamKShare share(size, first, skipped);
    const auto passes_of = [&](int index) { return batch[index]; };
    for (PassPart part{}; share.next(part, sequences, schedule.slack(), passes_of);) {
      taken[{part.sequence, part.pass}].push_back({team, part});
    }
  }
  return taken;
}

void expect_whole_pass(const std::vector<TakenPart>& parts) {
  int step = 0;
  for (int rank = 0; const auto& [team, part] : parts) {
    EXPECT_EQ(part.before, step);
    EXPECT_EQ(part.shares, std::ssize(parts));
    EXPECT_EQ(team, parts[0].team + rank);
    EXPECT_EQ(part.rank, rank++);
    step = part.steps - part.after;
  }
  EXPECT_EQ(step, parts[0].part.steps);
}

TEST(PackedSchedule, ConsecutiveTeamsTakeEachStepOnce) {
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed): runs must repeat.
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    const int kv_heads = up_to(8);
    const AttentionProblem problem = problem_of(up_to(up_to(40)), up_to(up_to(300)),
                                                up_to(up_to(40000)), kv_heads * up_to(8), kv_heads);
    const int multiprocessors = 4 + up_to(140);
    const Packed schedule = schedule_of(problem, multiprocessors, trial % 4 != 0);
    EXPECT_LE(schedule.blocks(), multiprocessors);
    std::vector<Passes> batch;
    int passes = 0;
    for (int index = 0; index < problem.batches; ++index) {
      batch.push_back(
          schedule.passes_of(problem, up_to(problem.queries + 1) - 1, up_to(problem.keys)));
      passes += batch.back().count;
    }
    const auto taken = deal(schedule, batch);
    EXPECT_EQ(std::ssize(taken), passes);
    for (const auto& [pass, parts] : taken) {
      expect_whole_pass(parts);
      EXPECT_TRUE(schedule.splits || parts.size() == 1);
    }
  }
}

TEST(PackedSchedule, PassesCoverEachTileOnce) {
  for (int queries = 1; queries < 400; queries += 7) {
    for (const int kv_heads : {1, 3, 8}) {
      const AttentionProblem problem = problem_of(2, queries, 1000, 5 * kv_heads, kv_heads);
      const Packed schedule = schedule_of(problem);
      std::multiset<std::pair<int, int>> got;
      for (int pass = 0; pass < schedule.passes_of(problem, queries, 1000).count; ++pass) {
        for (int member = 0; member < schedule.team.value(); ++member) {
          const PackedTile tile =
              schedule.tile_of(queries, kv_heads, pass, member, schedule.team.value());
          if (tile.kv_head >= 0) got.emplace(tile.kv_head, tile.first_row);
        }
      }
      std::multiset<std::pair<int, int>> want;
      for (int head = 0; head < kv_heads; ++head) {
        for (int row = 0; row < 5 * queries; row += Shape::queries) want.emplace(head, row);
      }
      ASSERT_EQ(got, want) << queries << " queries, " << kv_heads << " KV heads";
    }
  }
}

TEST(PackedSchedule, AnEvenBatchThatNearlyFillsTheGpuIsCutEvenly) {
  for (const auto& [batches, parts_each] : {std::pair{64, 2}, {128, 1}, {256, 1}}) {
    const AttentionProblem problem = problem_of(batches, 4, 4096, 16, 1);
    const Packed schedule = schedule_of(problem);
    const std::vector batch(batches, schedule.passes_of(problem, 4, 4096));
    for (const auto& [pass, parts] : deal(schedule, batch))
      EXPECT_EQ(std::ssize(parts), parts_each);
  }
}

}  // namespace
}  // namespace quantkernels::gpu::hopper::attention
