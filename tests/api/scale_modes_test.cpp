// The public scale modes are names for the operands' scale formats.
#include <gtest/gtest.h>

#include "base/kernel.hpp"

namespace quantkernels::test {
namespace {

constexpr ScaleFormat in_blocks(int rows, int columns) { return {DType::fp32, rows, columns}; }

TEST(ScaleMode, OfEveryPairOfGemmBlocks) {
  using enum GemmQuantScale;
  std::vector<ScaleFormat> formats{{}};
  for (const int rows : {0, 1, 32, 64, 128}) {
    for (const int columns : {0, 32, 64, 128}) formats.push_back(in_blocks(rows, columns));
  }
  for (const ScaleFormat& a : formats) {
    for (const ScaleFormat& b : formats) {
      GemmQuantScale want = a.type == DType::none && b.type == DType::none ? NO_SCALE : PERTENSOR;
      if (a.rows != 0 || b.rows != 0) want = ROWWISE;
      if (a.columns != 0 || b.columns != 0) want = b.rows % 128 != 0 ? GROUPWISE : BLOCKSCALE;
      EXPECT_EQ(scale_mode_for<GemmQuantScale>({a, b}), want);
    }
  }
}

TEST(ScaleMode, OfAttentionFollowsItsFinestOperand) {
  using enum AttentionQuantScale;
  EXPECT_EQ(scale_mode_for<AttentionQuantScale>({}), NO_SCALE);
  for (std::size_t operand = 0; operand < 3; ++operand) {
    for (const int tokens : {0, 1, 48, 128}) {
      ScaleFormats given{};
      given.at(operand) = in_blocks(tokens, 0);
      EXPECT_EQ(scale_mode_for<AttentionQuantScale>(given), tokens == 0 ? PERTENSOR : BLOCKSCALE);
    }
  }
}

}  // namespace
}  // namespace quantkernels::test
