// The lane layouts of the matrix instructions, against AMD's tables and against each other.
#include <gtest/gtest.h>

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpu/arch/matrix_layouts.hpp"
#include "lane_tables.hpp"

namespace quantkernels::gpu {
namespace {

using amd_tables::Table;

// The wrappers swap the operands, so the instruction's B, C and D are their layouts transposed.
template <class Layout>
Table table_of(char matrix, int wave_size) {
  Table table(wave_size);
  for (int lane = 0; lane < wave_size; ++lane) {
    for (int j = 0; j < Layout::columns; ++j) {
      int row = Layout::row(lane, 0);
      int column = Layout::column(lane, j);
      if (matrix != 'A') std::swap(row, column);
      table[lane].push_back({row, column});
    }
  }
  return table;
}

class AmdTables : public amd_tables::WithTables {
 protected:
  template <class Operands, class Sums>
  void expect_agreement(const std::string& instruction, int wave_size) const {
    for (const char matrix : {'A', 'B', 'C', 'D'}) {
      const auto ours = matrix < 'C' ? table_of<Operands> : table_of<Sums>;
      EXPECT_EQ(table(instruction, matrix), ours(matrix, wave_size)) << instruction << matrix;
    }
  }
};

TEST_F(AmdTables, Mfma) {
  for (const char* instruction :
       {"gfx90a_v_mfma_f32_16x16x16f16", "gfx90a_v_mfma_f32_16x16x16bf16_1k",
        "gfx942_v_mfma_f32_16x16x16_f16", "gfx942_v_mfma_f32_16x16x16_bf16"}) {
    expect_agreement<MfmaLayout<16>, MfmaLayout<16>>(instruction, 64);
  }
  expect_agreement<MfmaLayout<16>, MfmaLayout<16>>("gfx90a_v_mfma_i32_16x16x16i8", 64);
  expect_agreement<MfmaLayout<32>, MfmaLayout<16>>("gfx942_v_mfma_i32_16x16x32_i8", 64);
  expect_agreement<MfmaLayout<4>, MfmaLayout<16>>("gfx90a_v_mfma_f32_16x16x4f32", 64);
  expect_agreement<MfmaLayout<4>, MfmaLayout<16>>("gfx942_v_mfma_f32_16x16x4_f32", 64);
  expect_agreement<MfmaLayout<4>, MfmaFp64SumLayout>("gfx90a_v_mfma_f64_16x16x4f64", 64);
  expect_agreement<MfmaLayout<4>, MfmaFp64SumLayout>("gfx942_v_mfma_f64_16x16x4_f64", 64);
}

TEST_F(AmdTables, Fp8) {
  for (const std::string types : {"fp8_fp8", "bf8_bf8"}) {
    expect_agreement<MfmaLayout<32>, MfmaLayout<16>>("gfx942_v_mfma_f32_16x16x32_" + types, 64);
    expect_agreement<Wmma12Layout, Wmma12Layout>("gfx1200_v_wmma_f32_16x16x16_" + types, 32);
  }
  expect_agreement<MfmaLayout<16, 32>, MfmaLayout<32, 32, 4>>("gfx942_v_mfma_f32_32x32x16_fp8_fp8",
                                                              64);
}

/// The instruction's depth is ours with the bits worth 4 and 8 exchanged, in A and B alike.
struct Wmma12InItsOwnOrder : Wmma12Layout {
  static int column(int lane, int j) {
    const int depth = Wmma12Layout::column(lane, j);
    return depth % 4 + depth / 8 * 4 + depth / 4 % 2 * 8;
  }
};

TEST_F(AmdTables, Wmma) {
  for (const std::string type : {"f16", "bf16"}) {
    expect_agreement<Wmma11OperandLayout, Wmma11SumLayout>("gfx1100_v_wmma_f32_16x16x16_" + type,
                                                           32);
    expect_agreement<Wmma12InItsOwnOrder, Wmma12Layout>("gfx1200_v_wmma_f32_16x16x16_" + type, 32);
  }
  expect_agreement<Wmma11OperandLayout, Wmma11SumLayout>("gfx1100_v_wmma_i32_16x16x16_iu8", 32);
  expect_agreement<Wmma12Layout, Wmma12Layout>("gfx1200_v_wmma_i32_16x16x16_iu8", 32);
}

/// What the kernels assume of an accumulator.
template <class Layout>
void expect_accumulator(int wave_size) {
  std::set<std::pair<int, int>> cells;
  for (int lane = 0; lane < wave_size; ++lane) {
    for (int j = 0; j < Layout::columns; ++j) {
      EXPECT_EQ(Layout::column(lane, j), Layout::column(lane, 0) + Layout::column(0, j));
      EXPECT_EQ(Layout::column(lane, j) % Layout::adjacent, j % Layout::adjacent);
      for (int i = 0; i < Layout::rows; ++i) {
        cells.emplace(Layout::row(lane, i), Layout::column(lane, j));
      }
    }
  }
  std::set<std::pair<int, int>> whole_tile;
  for (int cell = 0; cell < 16 * 16; ++cell) whole_tile.emplace(cell / 16, cell % 16);
  EXPECT_EQ(cells, whole_tile);
  EXPECT_EQ(wave_size * Layout::rows * Layout::columns, 16 * 16);
}

TEST(Layouts, AccumulatorsHoldEachCellOnce) {
  expect_accumulator<MmaSyncLayout<16>>(32);
  expect_accumulator<MfmaLayout<16>>(64);
  expect_accumulator<MfmaFp64SumLayout>(64);
  expect_accumulator<Wmma11SumLayout>(32);
  expect_accumulator<Wmma12Layout>(32);
  expect_accumulator<DotLayouts<32>::C>(32);
  expect_accumulator<DotLayouts<64>::C>(64);
  expect_accumulator<ShortDotLayouts<32, 4>::C>(32);
  expect_accumulator<ShortDotLayouts<64, 4>::C>(64);
}

TEST(Layouts, DotProductsSpanTheDepth) {
  for (int lane = 0; lane < 64; ++lane) {
    std::set<int> depths;
    for (int j = 0; j < 16; ++j) depths.insert(DotLayouts<64>::A::column(lane, j));
    EXPECT_EQ(depths.size(), 16U);
    EXPECT_EQ(*depths.rbegin(), 15);
  }
}

}  // namespace
}  // namespace quantkernels::gpu
