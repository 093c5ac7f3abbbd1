// The order in which Hopper's persistent blocks take attention's tiles.
#include "gpu/hopper/attention/schedule.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace quantkernels::gpu::hopper::attention {
namespace {

struct Batch {
  int sequences;
  int kv_heads;
  int group;
  int queries;
  int tile_blocks;
  int multiprocessors;

  int head_tiles() const { return ceil_div(ceil_div(queries, 64) * group, tile_blocks); }
  int tiles() const { return sequences * kv_heads * head_tiles(); }
};

std::vector<Batch> drawn_batches(unsigned seed) {
  std::mt19937 random(seed);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  std::vector<Batch> batches(2000);
  for (Batch& batch : batches) {
    batch = {up_to(9), up_to(9), up_to(5), up_to(3000), 1 + up_to(2), up_to(140)};
  }
  return batches;
}

/// Each block's tiles, up to the first that does not exist.
std::vector<std::vector<TilePlace>> deal(const Batch& batch) {
  AttentionProblem problem{};
  problem.batches = batch.sequences;
  problem.queries = batch.queries;
  problem.kv_heads = batch.kv_heads;
  problem.heads = batch.kv_heads * batch.group;
  const Schedule schedule(problem, batch.tile_blocks, batch.multiprocessors);
  std::vector<std::vector<TilePlace>> hands(schedule.blocks());
  for (int block = 0; block < schedule.blocks(); ++block) {
    for (int round = 0;; ++round) {
      const TilePlace place = schedule.place_of(schedule.number_of(block, round));
      if (place.batch >= batch.sequences) break;
      hands[block].push_back(place);
    }
  }
  return hands;
}

TEST(Schedule, DealsEveryTileOnce) {
  for (const Batch& batch : drawn_batches(1)) {
    std::vector<int> times(batch.tiles());
    for (const std::vector<TilePlace>& hand : deal(batch)) {
      for (const auto& [sequence, kv_head, rank] : hand) {
        ASSERT_TRUE(kv_head < batch.kv_heads && rank >= 0 && rank < batch.head_tiles());
        ++times.at((sequence * batch.kv_heads + kv_head) * batch.head_tiles() + rank);
      }
    }
    ASSERT_EQ(std::ranges::count(times, 1), batch.tiles());
  }
}

TEST(Schedule, GivesNoBlockASpareRound) {
  for (const Batch& batch : drawn_batches(2)) {
    for (const std::vector<TilePlace>& hand : deal(batch)) {
      ASSERT_LE(std::ssize(hand), ceil_div(batch.tiles(), batch.multiprocessors));
    }
  }
}

// A tile's length under a causal mask falls evenly with its rank.
TEST(Schedule, KeepsACausalLoadWithinHalfATileOfTheMean) {
  for (const Batch& batch : drawn_batches(3)) {
    if (batch.tiles() < 2 * batch.multiprocessors || batch.head_tiles() < 8) continue;
    const int longest = batch.head_tiles();
    const double mean = batch.tiles() * (longest + 1) / 2.0 / batch.multiprocessors;
    for (const std::vector<TilePlace>& hand : deal(batch)) {
      int load = 0;
      for (const TilePlace& place : hand) load += longest - place.rank;
      ASSERT_LE(load, mean + longest / 2.0);
    }
  }
}

}  // namespace
}  // namespace quantkernels::gpu::hopper::attention
