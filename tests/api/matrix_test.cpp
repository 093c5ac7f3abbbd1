// The capability query. Expected shapes are the vendors', not read back from the table.
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "quantkernels/device.hpp"
#include "quantkernels/formats.hpp"
#include "quantkernels/matrix.hpp"
#include "quantkernels/matrix_params.hpp"
#include "support/refusals.hpp"

namespace quantkernels {
namespace {
struct UsersHalf {};
}  // namespace

template <>
inline constexpr DType dtype_of<UsersHalf> = DType::fp16;

namespace {

using std::int32_t, std::int8_t, std::uint8_t;
using enum matrix_target;

template <class T>
constexpr bool is_named(std::string_view name) {
  return short_name(matrix_type_of<T>) == name &&
         to_string(matrix_type_of<T>).substr(0, 13) == "matrix_type::";
}

static_assert(to_string(matrix_type::bf16) == "matrix_type::bf16");
static_assert(is_named<Bf16>("bf16") && is_named<Fp16>("fp16") && is_named<Tf32>("tf32"));
static_assert(is_named<float>("fp32") && is_named<double>("fp64"));
static_assert(is_named<int8_t>("sint8") && is_named<std::int16_t>("sint16"));
static_assert(is_named<int32_t>("sint32") && is_named<std::int64_t>("sint64"));
static_assert(is_named<uint8_t>("uint8") && is_named<std::uint16_t>("uint16"));
static_assert(is_named<std::uint32_t>("uint32") && is_named<std::uint64_t>("uint64"));
static_assert(is_named<E4M3>("e4m3") && is_named<E5M2>("e5m2") && is_named<HiF8>("hif8"));
static_assert(is_named<E4M3Fnuz>("e4m3fnuz") && is_named<E5M2Fnuz>("e5m2fnuz"));
static_assert(is_named<long long>("sint64") && is_named<const float>("fp32"));
static_assert(is_named<Int4>("sint4") && is_named<UInt4>("uint4"));
static_assert(is_named<E2M1>("e2m1") && is_named<E8M0>("e8m0"));
static_assert(is_named<UsersHalf>("fp16"));

template <class Params>
constexpr bool is_shape(std::size_t m, std::size_t n, std::size_t k) {
  return Params::M == m && Params::N == n && Params::K == k;
}

static_assert(is_shape<matrix_params<sm_80, Bf16, Bf16, float>>(16, 8, 16));
static_assert(is_shape<matrix_params<sm_90, E4M3, E5M2, float>>(64, 256, 32));
static_assert(is_shape<matrix_params<sm_90, E4M3, E5M2, float, float, 16>>(16, 8, 32));
static_assert(is_shape<matrix_params<sm_90, Fp16, Fp16, Fp16, Fp16, 0, 72>>(64, 72, 16));
static_assert(is_shape<matrix_params<gfx942, Tf32, Tf32, float>>(32, 32, 4));
static_assert(is_shape<matrix_params<gfx950, E4M3, E4M3, float, float, 16>>(16, 16, 128));
static_assert(is_shape<matrix_params<amx, uint8_t, int8_t, int32_t>>(16, 16, 64));
static_assert(is_shape<matrix_params<amx, Bf16, Bf16, float, float, 1, 7>>(1, 7, 32));
static_assert(!matrix_supports<amx, Bf16, Bf16, float, float, 16, 16, 33>);
static_assert(!matrix_supports<sm_90, int8_t, int8_t, int32_t, int32_t, 64, 40, 32>);
static_assert(!matrix_supports<sm_90, Fp16, Fp16, Fp16, float>);
static_assert(!matrix_supports<gfx942, uint8_t, uint8_t, int32_t>);
static_assert(!matrix_supports<gfx1030, Fp16, Fp16, float>);

using MxFp4 = BlockScaled<E2M1, E8M0, 32>;
using MxFp8 = BlockScaled<E4M3, E8M0, 32>;
using NvFp4 = BlockScaled<E2M1, E4M3, 16>;
static_assert(is_shape<matrix_params<sm_80, Int4, UInt4, int32_t>>(16, 8, 64));
static_assert(is_shape<matrix_params<sm_120, E2M1, E2M1, float>>(16, 8, 32));
static_assert(is_shape<matrix_params<sm_120, NvFp4, NvFp4, float>>(16, 8, 64));
static_assert(is_shape<matrix_params<sm_120, MxFp8, MxFp4, float>>(16, 8, 32));
static_assert(is_shape<matrix_params<gfx950, MxFp8, MxFp4, float>>(32, 32, 64));
static_assert(!matrix_supports<sm_120, E2M1, E2M1, float, float, 16, 8, 64>);
static_assert(!matrix_supports<sm_120, MxFp4, NvFp4, float>);
static_assert(!matrix_supports<gfx950, E4M3, MxFp4, float>);
static_assert(!matrix_supports<sm_90, MxFp8, MxFp8, float>);

using Texts = std::set<std::string>;

Texts shapes(std::string_view target, matrix_type a, matrix_type b, matrix_type sums) {
  const auto size = [](std::size_t maximum, std::size_t exact) {
    EXPECT_NE(maximum == 0, exact == 0);
    return maximum != 0 ? "<=" + std::to_string(maximum) : std::to_string(exact);
  };
  Texts found;
  for (const MatrixCombination& row : matrix_combinations(target)) {
    if (!row.has_types(a, b, sums, sums)) continue;
    const std::string scales = row.is_scaled() ? " " + std::string(short_name(row.scale_type)) +
                                                     "/" + std::to_string(row.scale_block)
                                               : "";
    found.insert(size(row.max_msize, row.msize) + "x" + size(row.max_nsize, row.nsize) + "x" +
                 size(row.max_ksize, row.ksize) + scales);
  }
  return found;
}

std::vector<std::string_view> instructions(const std::vector<MatrixCombination>& rows) {
  std::vector<std::string_view> found(rows.size());
  for (std::size_t index = 0; index < rows.size(); ++index) found[index] = rows[index].instruction;
  return found;
}

TEST(MatrixCombinations, AreTheVendors) {
  using enum matrix_type;
  EXPECT_EQ(shapes("sm_80", sint8, uint8, sint32), (Texts{"8x8x16", "16x8x16", "16x8x32"}));
  EXPECT_EQ(shapes("sm_89", e5m2, e4m3, fp32), (Texts{"16x8x16", "16x8x32"}));
  EXPECT_EQ(shapes("sm_90", fp64, fp64, fp64), (Texts{"8x8x4", "16x8x4", "16x8x8", "16x8x16"}));
  EXPECT_EQ(shapes("sm_90", bf16, bf16, fp32).size(), 2U + 256 / 8);
  EXPECT_EQ(shapes("sm_120", bf16, bf16, fp32), (Texts{"16x8x8", "16x8x16"}));
  EXPECT_EQ(shapes("gfx90a", sint8, sint8, sint32), (Texts{"16x16x16", "32x32x8"}));
  EXPECT_EQ(shapes("gfx942", e4m3fnuz, e5m2fnuz, fp32), (Texts{"16x16x32", "32x32x16"}));
  EXPECT_EQ(shapes("gfx950", e4m3, e5m2, fp32),
            (Texts{"16x16x32", "32x32x16", "16x16x128", "32x32x64", "16x16x128 e8m0/32",
                   "32x32x64 e8m0/32"}));
  EXPECT_EQ(shapes("gfx1100", bf16, bf16, bf16), Texts{"16x16x16"});
  EXPECT_EQ(shapes("gfx1201", e5m2, e4m3, fp32), Texts{"16x16x16"});
  EXPECT_EQ(shapes("amx", uint8, sint8, sint32), Texts{"<=16x<=16x<=64"});
  EXPECT_EQ(shapes("amx", bf16, bf16, fp32), Texts{"<=16x<=16x<=32"});
}

TEST(MatrixCombinations, HaveFourBitAndScaledRows) {
  using enum matrix_type;
  EXPECT_EQ(shapes("sm_89", sint4, uint4, sint32), (Texts{"8x8x32", "16x8x32", "16x8x64"}));
  EXPECT_EQ(shapes("sm_120", e2m1, e2m1, fp32),
            (Texts{"16x8x32", "16x8x32 e8m0/32", "16x8x64 e8m0/32", "16x8x64 e4m3/16"}));
  EXPECT_EQ(shapes("sm_120", e5m2, e2m1, fp16), Texts{"16x8x32"});
  EXPECT_EQ(shapes("gfx950", e2m1, e4m3, fp32),
            (Texts{"16x16x128", "32x32x64", "16x16x128 e8m0/32", "32x32x64 e8m0/32"}));
  EXPECT_EQ(shapes("gfx1100", uint4, sint4, sint32), Texts{"16x16x16"});
  EXPECT_EQ(shapes("gfx1201", sint4, sint4, sint32), (Texts{"16x16x16", "16x16x32"}));
}

// A program that knows nothing of scales takes the first row of its types.
TEST(MatrixCombinations, TheFirstRowOfAnyTypesIsUnscaled) {
  for (const char* target : {"sm_120", "gfx950"}) {
    std::set<std::array<matrix_type, 3>> seen;
    for (const MatrixCombination& row : matrix_combinations(target)) {
      const bool is_first = seen.insert({row.atype, row.btype, row.ctype}).second;
      EXPECT_FALSE(is_first && row.is_scaled()) << row.instruction;
    }
  }
}

TEST(MatrixCombinations, LeaveOutWhatATargetLacks) {
  using enum matrix_type;
  for (const char* target : {"sm_80", "gfx90a", "gfx942", "gfx1100"}) {
    EXPECT_EQ(shapes(target, e4m3, e4m3, fp32), Texts{}) << target;
  }
  EXPECT_EQ(shapes("gfx950", e4m3fnuz, e4m3fnuz, fp32), Texts{});
  EXPECT_EQ(shapes("gfx950", tf32, tf32, fp32), Texts{});
  EXPECT_EQ(shapes("sm_90", fp32, fp32, fp32), Texts{});
  for (const char* target : {"gfx1030", "generic", "avx2", "AVX-512", "neon"}) {
    EXPECT_TRUE(matrix_combinations(target).empty()) << target;
  }
}

TEST(MatrixCombinations, TakeNamesAsPeopleTypeThem) {
  for (const char* name : {"sm90", "SM_90", "sm_90a", "Sm-90", " sm_90\n"}) {
    EXPECT_EQ(matrix_combinations(name).at(0).target, "sm_90") << name;
  }
  EXPECT_EQ(matrix_combinations("gfx942:sramecc+:xnack-").at(0).target, "gfx942");
  EXPECT_EQ(matrix_combinations("GFX90A").at(0).target, "gfx90a");
}

TEST(MatrixCombinations, AnUnknownNameListsTheKnown) {
  for (const std::string& name :
       Texts{"", "sm_9", "sm_900", "gfx90", "{}", std::string(9999, 'x')}) {
    test::expect_error([&] { matrix_combinations(name); }, Status::invalid,
                       {"target is \"" + name.substr(0, 50), "sm_90", "gfx1201", "amx"});
  }
}

TEST(MatrixCombinations, ADeviceHasItsTargets) {
  for (const Device device : {Device::cpu(), best_device()}) {
    EXPECT_EQ(instructions(matrix_combinations(device)),
              instructions(matrix_combinations(device_info(device).target)));
  }
  EXPECT_THROW(matrix_combinations(Device::gpu(gpu_count())), Error);
}

TEST(MatrixCombinations, TheCApiRefusesNulls) {
  const auto never = [](const qk_matrix_combination*, void*) { ADD_FAILURE(); };
  test::expect_failure(qk_target_matrix_combinations(nullptr, never, nullptr), Status::invalid,
                       {"target is null"});
  test::expect_failure(qk_target_matrix_combinations("amx", nullptr, nullptr), Status::invalid,
                       {"visit is null"});
  EXPECT_EQ(qk_device_matrix_combinations({QK_DEVICE_CPU, 0}, nullptr, nullptr), QK_INVALID);
}

TEST(MatrixCombinations, TheCApiKeepsItsLayoutAndNames) {
  EXPECT_EQ(offsetof(qk_matrix_combination, used_by), 88U);
  EXPECT_EQ(offsetof(qk_matrix_combination, scale_type), 100U);
  std::size_t size = 0;
  const auto note = [](const qk_matrix_combination* row, void* seen) {
    *static_cast<std::size_t*>(seen) = row->struct_size;
  };
  EXPECT_EQ(qk_target_matrix_combinations("amx", note, &size), QK_OK);
  EXPECT_EQ(size, sizeof(qk_matrix_combination));
  EXPECT_STREQ(qk_matrix_type_name(QK_MATRIX_TYPE_HIF8), "matrix_type::hif8");
  for (const qk_matrix_type type : {-1, 0, QK_MATRIX_TYPE_E8M0 + 1}) {
    EXPECT_STREQ(qk_matrix_type_name(type), "unknown");
  }
}

}  // namespace
}  // namespace quantkernels
