// The portable GEMM's permutations, against the rules that the vendors give for their hardware.
#include "gpu/common/chiplet_order.hpp"
#include "gpu/portable/gemm/swizzle.hpp"

#include <gtest/gtest.h>

#include <set>
#include <vector>

#include "gpu/arch/matrix_layouts.hpp"

namespace quantkernels::gpu::portable::gemm {
namespace {

/// Shared memory serves a wave's reads of 16 bytes in phases, of as many lanes as span its banks.
/// Lanes 32 to 63 repeat the pattern.
using Phases = std::vector<std::vector<int>>;

Phases in_order() {
  Phases phases(4);
  for (int lane = 0; lane < 32; ++lane) phases[lane / 8].push_back(lane);
  return phases;
}

Phases of_32_banks() {
  return {{0, 1, 2, 3, 20, 21, 22, 23},
          {4, 5, 6, 7, 16, 17, 18, 19},
          {8, 9, 10, 11, 28, 29, 30, 31},
          {12, 13, 14, 15, 24, 25, 26, 27}};
}

Phases of_64_banks() {
  return {{0, 1, 2, 3, 12, 13, 14, 15, 20, 21, 22, 23, 24, 25, 26, 27},
          {4, 5, 6, 7, 8, 9, 10, 11, 16, 17, 18, 19, 28, 29, 30, 31}};
}

/// Lanes that read the same chunk share one access.
template <class Layout, int row_chunks>
bool has_conflict(const Phases& phases, int first_lane, int first_chunk) {
  for (const std::vector<int>& phase : phases) {
    std::set<unsigned> places;
    std::set<unsigned> banks;
    for (const int lane : phase) {
      const int row = Layout::row(first_lane + lane, 0);
      const int chunk = first_chunk + Layout::column(first_lane + lane, 0) / Layout::adjacent;
      const unsigned place = row * row_chunks + swizzled_chunk<row_chunks>(row, chunk);
      places.insert(place);
      banks.insert(place % phase.size());
    }
    if (banks.size() != places.size()) return true;
  }
  return false;
}

template <class Layout>
void expect_no_conflict(const Phases& phases, int wave_size) {
  const int chunks_at_once = Layout::column(wave_size - 1, 0) / Layout::adjacent + 1;
  for (int lane = 0; lane < wave_size; lane += 32) {
    for (int chunk = 0; chunk < 16; chunk += chunks_at_once) {
      EXPECT_FALSE((has_conflict<Layout, 4>(phases, lane, chunk % 4))) << chunk;
      EXPECT_FALSE((has_conflict<Layout, 8>(phases, lane, chunk % 8))) << chunk;
      EXPECT_FALSE((has_conflict<Layout, 16>(phases, lane, chunk))) << chunk;
    }
  }
}

TEST(GemmSwizzle, MfmaReadsMeetNoBankTwice) {
  expect_no_conflict<MfmaLayout<16>>(of_32_banks(), 64);
  expect_no_conflict<MfmaLayout<32>>(of_64_banks(), 64);
  expect_no_conflict<MfmaLayout<128>>(of_64_banks(), 64);
}

// ldmatrix reads as gfx12 does, with its lanes in order.
TEST(GemmSwizzle, WavesOf32MeetNoBankTwice) {
  for (const Phases& phases : {in_order(), of_32_banks()}) {
    expect_no_conflict<Wmma11OperandLayout>(phases, 32);
    expect_no_conflict<Wmma12Layout>(phases, 32);
    expect_no_conflict<ShortDotLayouts<32, 8>::A>(phases, 32);
    expect_no_conflict<ShortDotLayouts<32, 8>::B>(phases, 32);
  }
}

TEST(GemmSwizzle, ChipletOrderTakesEachBlockOnce) {
  for (int blocks = 1; blocks < 600; ++blocks) {
    std::set<std::int64_t> taken;
    for (int block = 0; block < blocks; ++block) taken.insert(in_chiplet_order(block, blocks));
    ASSERT_EQ(std::ssize(taken), blocks);
    ASSERT_EQ(*taken.begin(), 0);
    ASSERT_EQ(*taken.rbegin(), blocks - 1);
  }
}

TEST(GemmSwizzle, AChipletTakesNeighbouringBlocks) {
  constexpr std::int64_t first = std::int64_t{1} << 33;
  for (int turn = 0; turn < 32; ++turn) {
    EXPECT_EQ(in_chiplet_order(first + 3 + 8 * turn, 2 * first), first + 96 + turn);
  }
}

}  // namespace
}  // namespace quantkernels::gpu::portable::gemm
