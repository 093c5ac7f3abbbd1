// The modelled instructions, against AMD's lane tables and the formats' definitions.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>
#include <vector>

#include "../amd/lane_tables.hpp"
#include "run_on.hpp"

namespace simulator {
namespace {

using amd_tables::Cell;
using amd_tables::Table;

/// Small whole numbers, so that every sum is exact.
struct Matrix {
  explicit Matrix(unsigned seed) {
    std::minstd_rand random(seed);
    for (auto& row : at) {
      for (int& value : row) value = static_cast<int>(random() % 15) - 7;
    }
  }
  int at[32][32];
};

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

template <class Registers>
Registers placed(const Matrix& matrix, const std::vector<Cell>& cells, Format format) {
  std::string bytes;
  for (const auto& [row, column] : cells) {
    const auto value = static_cast<float>(matrix.at[row][column]);
    switch (format) {
      case Format::f64: append<double>(bytes, value); break;
      case Format::f32: append(bytes, value); break;
      case Format::f16: append(bytes, static_cast<_Float16>(value)); break;
      case Format::bf16: append(bytes, static_cast<short>(bits_of(value) >> 16U)); break;
      case Format::i8: append(bytes, static_cast<std::int8_t>(value)); break;
      default: append(bytes, nearest_code(format, value));
    }
  }
  if (bytes.size() != sizeof(Registers)) fault("the table and the builtin differ in size");
  Registers registers;
  bytes.copy(reinterpret_cast<char*>(&registers), sizeof(Registers));
  return registers;
}

class AmdTables : public amd_tables::WithTables {
 protected:
  /// Fills the registers as the tables say, and finds the product where they say that it is.
  template <class Operand, class Sums, class Call>
  void check_call(const std::string& name, Format a_format, Format b_format, Call call) {
    SCOPED_TRACE(name);
    checked_.push_back(name);
    const Table a_cells = table(name, 'A');
    const Table b_cells = table(name, 'B');
    const Table c_cells = table(name, 'C');
    const Table d_cells = table(name, 'D');
    ASSERT_FALSE(d_cells.empty());
    const Matrix a(1);
    const Matrix b(2);
    const Matrix c(3);
    const int depth = std::stoi(name.substr(name.find('x', name.find('x', 4) + 1) + 1));
    const std::string target =
        name.starts_with("gfx12") ? "gfx1201" : name.substr(0, name.find('_'));
    int wrong = 0;
    const std::string error =
        run_on(target, {.threads = static_cast<unsigned>(d_cells.size())}, [&] {
          const int lane = lane_id();
          Sums sums;
          for (int e = 0; const auto& [row, column] : c_cells[lane]) sums[e++] = c.at[row][column];
          sums = call(placed<Operand>(a, a_cells[lane], a_format),
                      placed<Operand>(b, b_cells[lane], b_format), sums);
          for (int e = 0; const auto& [row, column] : d_cells[lane]) {
            int want = c.at[row][column];
            for (int k = 0; k < depth; ++k) want += a.at[row][k] * b.at[k][column];
            wrong += sums[e++] != want;
          }
        });
    EXPECT_EQ(error, "");
    EXPECT_EQ(wrong, 0);
  }

  /// MFMA's modifiers are zero.
  template <class Operand, class Sums, class... Modifiers>
  void check(const std::string& name, Format a, Format b,
             Sums (*builtin)(Operand, Operand, Sums, Modifiers...)) {
    check_call<Operand, Sums>(name, a, b, [=](Operand x, Operand y, Sums sums) {
      return builtin(x, y, sums, Modifiers{}...);
    });
  }

  template <class Operand>
  void check(const std::string& name, I32x8 (*builtin)(bool, Operand, bool, Operand, I32x8, bool)) {
    check_call<Operand, I32x8>(name, Format::i8, Format::i8, [=](Operand x, Operand y, I32x8 sums) {
      return builtin(true, x, true, y, sums, false);
    });
  }

  void expect_no_table_left() const {
    for (const auto& entry : std::filesystem::directory_iterator(folder())) {
      const std::string file = entry.path().filename();
      if (!file.ends_with("_D.csv")) continue;
      EXPECT_NE(std::ranges::find(checked_, file.substr(0, file.rfind('_'))), checked_.end())
          << file;
    }
  }

 private:
  std::vector<std::string> checked_;
};

TEST_F(AmdTables, EveryInstructionInThemMultiplies) {
  using enum Format;
  check("gfx1100_v_wmma_f32_16x16x16_bf16", bf16, bf16,
        __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32);
  check("gfx1100_v_wmma_f32_16x16x16_f16", f16, f16, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32);
  check("gfx1100_v_wmma_i32_16x16x16_iu8", __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32);
  check("gfx1200_v_wmma_f32_16x16x16_bf16", bf16, bf16,
        __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12);
  check("gfx1200_v_wmma_f32_16x16x16_bf8_bf8", bf8, bf8,
        __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12);
  check("gfx1200_v_wmma_f32_16x16x16_f16", f16, f16,
        __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12);
  check("gfx1200_v_wmma_f32_16x16x16_fp8_fp8", fp8, fp8,
        __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12);
  check("gfx1200_v_wmma_i32_16x16x16_iu8", __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12);
  check("gfx90a_v_mfma_f32_16x16x16bf16_1k", bf16, bf16, __builtin_amdgcn_mfma_f32_16x16x16bf16_1k);
  check("gfx90a_v_mfma_f32_16x16x16f16", f16, f16, __builtin_amdgcn_mfma_f32_16x16x16f16);
  check("gfx90a_v_mfma_f32_16x16x4f32", f32, f32, __builtin_amdgcn_mfma_f32_16x16x4f32);
  check("gfx90a_v_mfma_f32_32x32x8bf16_1k", bf16, bf16, __builtin_amdgcn_mfma_f32_32x32x8bf16_1k);
  check("gfx90a_v_mfma_f32_32x32x8f16", f16, f16, __builtin_amdgcn_mfma_f32_32x32x8f16);
  check("gfx90a_v_mfma_f64_16x16x4f64", f64, f64, __builtin_amdgcn_mfma_f64_16x16x4f64);
  check("gfx90a_v_mfma_i32_16x16x16i8", i8, i8, __builtin_amdgcn_mfma_i32_16x16x16i8);
  check("gfx90a_v_mfma_i32_32x32x8i8", i8, i8, __builtin_amdgcn_mfma_i32_32x32x8i8);
  check("gfx942_v_mfma_f32_16x16x16_bf16", bf16, bf16, __builtin_amdgcn_mfma_f32_16x16x16bf16_1k);
  check("gfx942_v_mfma_f32_16x16x16_f16", f16, f16, __builtin_amdgcn_mfma_f32_16x16x16f16);
  check("gfx942_v_mfma_f32_16x16x32_bf8_bf8", bf8, bf8, __builtin_amdgcn_mfma_f32_16x16x32_bf8_bf8);
  check("gfx942_v_mfma_f32_16x16x32_bf8_fp8", bf8, fp8, __builtin_amdgcn_mfma_f32_16x16x32_bf8_fp8);
  check("gfx942_v_mfma_f32_16x16x32_fp8_bf8", fp8, bf8, __builtin_amdgcn_mfma_f32_16x16x32_fp8_bf8);
  check("gfx942_v_mfma_f32_16x16x32_fp8_fp8", fp8, fp8, __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8);
  check("gfx942_v_mfma_f32_16x16x4_f32", f32, f32, __builtin_amdgcn_mfma_f32_16x16x4f32);
  check("gfx942_v_mfma_f32_32x32x16_fp8_fp8", fp8, fp8, __builtin_amdgcn_mfma_f32_32x32x16_fp8_fp8);
  check("gfx942_v_mfma_f32_32x32x2_f32", f32, f32, __builtin_amdgcn_mfma_f32_32x32x2f32);
  check("gfx942_v_mfma_f32_32x32x8_bf16", bf16, bf16, __builtin_amdgcn_mfma_f32_32x32x8bf16_1k);
  check("gfx942_v_mfma_f32_32x32x8_f16", f16, f16, __builtin_amdgcn_mfma_f32_32x32x8f16);
  check("gfx942_v_mfma_f64_16x16x4_f64", f64, f64, __builtin_amdgcn_mfma_f64_16x16x4f64);
  check("gfx942_v_mfma_i32_16x16x32_i8", i8, i8, __builtin_amdgcn_mfma_i32_16x16x32_i8);
  check("gfx942_v_mfma_i32_32x32x16_i8", i8, i8, __builtin_amdgcn_mfma_i32_32x32x16_i8);
  expect_no_table_left();
}

std::vector<unsigned> fp8_and_bf8_codes(const char* target, float value) {
  std::vector<unsigned> codes;
  run_on(target, {.threads = 1}, [&] {
    codes.push_back(__builtin_amdgcn_cvt_pk_fp8_f32(value, 0, 0, false));
    codes.push_back(__builtin_amdgcn_cvt_pk_bf8_f32(value, 0, 0, false));
  });
  return codes;
}

TEST(Conversions, RoundToEvenAndDoNotSaturate) {
  struct Case {
    float value;
    std::vector<unsigned> ocp;
    std::vector<unsigned> fnuz;
  };
  for (const auto& [value, ocp, fnuz] :
       {Case{1, {0x38, 0x3C}, {0x40, 0x40}}, Case{-0.0F, {0x80, 0x80}, {0x00, 0x00}},
        Case{1.0625F, {0x38, 0x3C}, {0x40, 0x40}}, Case{1.1875F, {0x3A, 0x3D}, {0x42, 0x41}},
        Case{0x1p-10F, {0x00, 0x14}, {0x01, 0x18}}, Case{-0x1p-17F, {0x80, 0x80}, {0x00, 0x81}},
        Case{240, {0x77, 0x5C}, {0x7F, 0x60}}, Case{464, {0x7E, 0x5F}, {0x80, 0x63}},
        Case{57344, {0x7F, 0x7B}, {0x80, 0x7F}}, Case{-61440, {0xFF, 0xFC}, {0x80, 0x80}},
        Case{NAN, {0x7F, 0x7F}, {0x80, 0x80}}}) {
    EXPECT_EQ(fp8_and_bf8_codes("gfx950", value), ocp) << value;
    EXPECT_EQ(fp8_and_bf8_codes("gfx942", value), fnuz) << value;
  }
}

TEST(Mfma, Gfx90aAloneFlushesSubnormalHalves) {
  for (const auto& [target, want] : {std::pair{"gfx90a", 0.0F}, {"gfx942", 0x1p-16F}}) {
    F32x4 sums{};
    run_on(target, {}, [&] {
      sums = __builtin_amdgcn_mfma_f32_16x16x16f16(_Float16{0x1p-20}, _Float16{1}, {}, 0, 0, 0);
    });
    EXPECT_EQ(sums[0], want) << target;
  }
}

// A's k = 83 is a 4-bit element of lane 37, and B's an 8-bit one of lane 25. Block 2's scales are
// in lanes 37 and 41, and row 5 of column 9 ends in lane 25.
TEST(Mfma, ScaledOperandsOfBothWidthsMeetAtTheirK) {
  const auto product = [](int a_scale, int b_scale) {
    float result = 0;
    const std::string error = run_on("gfx950", {}, [&] {
      const int lane = lane_id();
      I32x8 a{};
      I32x8 b{};
      if (lane == 37) a[2] = 0xD << 12;   // -3
      if (lane == 25) b[4] = 0x3C << 24;  // 1.5
      const F32x4 sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
          a, b, F32x4{}, 4, 0, 1, lane == 37 ? a_scale << 8 : 0, 2, lane == 41 ? b_scale << 16 : 0);
      if (lane == 25) result = sums[1];
    });
    EXPECT_EQ(error, "");
    return result;
  };
  EXPECT_EQ(product(128, 130), -72);
  EXPECT_EQ(product(254, 0), -4.5F);
  EXPECT_EQ(product(0, 0), 0);
  EXPECT_TRUE(std::isnan(product(127, 255)));
}

TEST(Lanes, MovesReadTheLanesThatTheyName) {
  const std::string error = run_on("gfx950", {.threads = 128}, [] {
    const int lane = lane_id();
    if (lane % 4 == 3) {
      EXPECT_EQ(__builtin_amdgcn_readfirstlane(lane), 3);
    }
    EXPECT_EQ(__builtin_amdgcn_ds_bpermute(4 * (lane + 70), lane), (lane + 6) % 64);
  });
  EXPECT_EQ(error, "");
}

TEST(Buffers, CheckTheRangeOfEachWord) {
  unsigned words[4] = {1, 2, 3, 4};
  U32x4 got{};
  run_on("gfx942", {.threads = 1}, [&] {
    const auto buffer = __builtin_amdgcn_make_buffer_rsrc(words, 0, 12, 0x00020000);
    got = __builtin_amdgcn_raw_buffer_load_b128(buffer, 4, 0, 0);
  });
  EXPECT_EQ((std::vector{got[0], got[1], got[2], got[3]}), (std::vector{2U, 3U, 0U, 0U}));
}

}  // namespace
}  // namespace simulator
