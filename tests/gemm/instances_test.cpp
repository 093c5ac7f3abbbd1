// Every GEMM instance in the build, pinned, at the edges of its own tile.
// Under compute-sanitizer, run GemmTile.Layouts/* and GemmTile.Groups*.
#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>

#include "gemm/harness.hpp"
#include "quantkernels/device.hpp"

namespace quantkernels::test {
namespace {

using enum GemmBias;
using enum MatrixPlacement;

class GemmInstance : public InstanceTest {
 protected:
  void SetUp() override {
    subject = GemmSubject::of(instance(), context());
    rows = instance().tile.at("rows");
    columns = instance().tile.at("columns");
  }

  GemmCase whole_tile() const { return {.m = rows, .n = columns, .k = 128}; }
  static bool is_on_gpu() { return context().device.kind == DeviceKind::gpu; }

  /// Stops at the first failure, and skips the test if the instance refuses every case.
  void check(const std::vector<GemmCase>& problems) const {
    bool has_run = false;
    for (const GemmCase& problem : problems) {
      has_run |= subject.check(problem);
      if (HasFailure()) return;
    }
    if (!has_run) skip("the instance leaves these problems to another");
  }

  GemmSubject subject;
  int rows = 0;
  int columns = 0;
};

TEST_P(GemmInstance, OneWholeTile) {
  EXPECT_TRUE(subject.check(whole_tile()))
      << plan(subject.described(whole_tile()), context()).refusal;
}

TEST_P(GemmInstance, RandomValuesMeetTheBound) {
  const int m = std::min(rows, 67);
  check({{.m = m, .n = 1024 / m + 35, .k = 400, .values = GemmValues::normal}});
}

TEST_P(GemmInstance, TileEdges) {
  check({{.m = 1, .n = columns + 1, .k = 127},
         {.m = rows + 1, .n = 1, .k = 129},
         {.m = std::max(rows - 1, 1), .n = std::max(columns - 1, 1), .k = 1},
         {.m = rows + 3, .n = columns + 5, .k = 19}});
}

TEST_P(GemmInstance, OutTypesWithBiasAndAccumulate) {
  std::vector<GemmCase> problems;
  for (const DType type : subject.out_types()) {
    const int m = std::min(rows, 19);
    problems.push_back({.m = m, .n = 40, .out_type = type, .bias = shared, .accumulate = true});
    if (size_of(type) != 2) continue;
    problems.push_back(
        {.m = m, .n = 33, .out_type = type, .bias = shared, .bias_type = DType::fp32});
  }
  check(problems);
}

TEST_P(GemmInstance, EveryScaling) {
  std::vector<GemmCase> problems;
  for (const GemmScaling& scaling : subject.scalings()) {
    // Only an operand with scales along its rows needs more than a block of them.
    const auto size = [](const auto& block) { return block && block->rows == 128 ? 131 : 7; };
    problems.push_back({.m = size(scaling.a),
                        .n = size(scaling.b),
                        .k = 140,
                        .batch = 2,
                        .scaling = scaling,
                        .has_column_major_scales = problems.size() % 2 == 0});
  }
  check(problems);
}

// Few rows take a path of their own on the CPU, and a K of 1,120 is split on a GPU.
TEST_P(GemmInstance, UnusualScalings) {
  std::vector<GemmCase> problems;
  for (const GemmScaling& scaling : subject.unusual_scalings()) {
    const int m = scaling.a && scaling.a->rows > 1 ? scaling.a->rows + 3 : 11;
    const int n = std::max<int>(scaling.b->rows + 3, 9);
    problems.push_back({.m = m, .n = n, .k = 176, .batch = 2, .scaling = scaling});
    if (m > 11) continue;
    problems.push_back({.m = 2,
                        .n = n,
                        .k = n > 128 ? 139 : 1120,
                        .scaling = scaling,
                        .has_column_major_scales = true,
                        .placement = tight});
  }
  check(problems);
}

TEST_P(GemmInstance, WeightScalings) {
  if (!subject.has_narrower_b()) skip("only a narrower b has these");
  std::vector<GemmCase> problems;
  for (const GemmScaling& scaling : subject.weight_scalings()) {
    const bool is_even = problems.size() % 4 == 0;
    const int n = std::max<int>(scaling.b->rows + 3, 9);
    problems.push_back({.m = 11,
                        .n = n,
                        .k = is_even ? 160 : 150,
                        .offsets = {0, 3, 11},
                        .scaling = scaling,
                        .has_column_major_scales = is_even});
    problems.push_back(
        {.m = 1, .n = n, .k = n > 128 ? 140 : 608, .scaling = scaling, .placement = tight});
  }
  check(problems);
}

TEST_P(GemmInstance, KOrder) {
  if (!subject.has_narrower_b() || size_of(subject.a_type) == 1) skip("the types take no order");
  using enum GemmOrder;
  check({{.m = 1, .n = 9, .k = 544, .k_order = shuffled, .placement = tight},
         {.m = 19, .n = 9, .k = 38, .batch = 2, .k_order = shuffled, .transposes_a = true},
         {.m = 13, .n = 9, .k = 32, .counts = {2, 0, 13}, .k_order = shuffled_per_group},
         {.m = 23,
          .n = 9,
          .k = 46,
          .offsets = {1, 3, 3, 22},
          .index_type = DType::int64,
          .k_order = shuffled_per_group,
          .placement = unaligned}});
}

// a is the identity, so out shows each code at each place of a word. Integers meet every zero
// point.
TEST_P(GemmInstance, EveryWeightLessItsZeroPoint) {
  const bool is_integer = subject.b_type == DType::int4 || subject.b_type == DType::int8;
  if (!subject.has_narrower_b() || !(is_integer || is_four_bit(subject.b_type)) ||
      (subject.scale_mode != "groupwise" && subject.scale_mode != "rowwise")) {
    skip("the instance has no such codes");
  }
  GemmScaling scaling = subject.scalings().front();
  int taken = 0;
  for (const int form : {0, 1, 2, 3}) {
    scaling.b->has_zero_points = form % 2 == 1;
    const GemmCase problem{
        .m = 64, .n = 256, .k = 64, .scaling = scaling, .is_prepacked = form >= 2};
    if (!plan(subject.described(problem), context())) continue;
    GemmInputs inputs = subject.inputs(problem);
    for (std::int64_t at = 0; at < inputs.a.values.size(); ++at)
      inputs.a.values.set(at, at % 65 == 0 ? 1 : 0);
    const std::span codes = inputs.b.values.bytes();
    for (std::size_t at = 0; at < codes.size(); ++at) codes[at] = std::byte(at * 0x25 + at / 16);
    for (std::int64_t at = 0, count = inputs.b.zero_points.size(); at < count; ++at) {
      inputs.b.zero_points.set_integer(at, at * 256 / count - 128);
    }
    subject.check(problem, inputs);
    ++taken;
  }
  EXPECT_GT(taken, 0);
}

// Scales that fp16 cannot hold, times codes, are still within fp32's range.
TEST_P(GemmInstance, WeightScalesOfAnySize) {
  if (!subject.has_narrower_b() || subject.scale_mode == "no_scale") skip("b has no such scales");
  for (const float factor : {0x1p-100F, 0x1p100F}) {
    const GemmCase problem{.m = 3, .n = 9, .k = 160};
    GemmInputs inputs = subject.inputs(problem);
    HostTensor& scales = inputs.b.scales;
    for (std::int64_t at = 0; at < scales.size(); ++at) scales.set(at, scales.get(at) * factor);
    subject.check(problem, inputs);
  }
}

TEST_P(GemmInstance, MxTakesEveryScalingThatItShouldByDefault) {
  if (!subject.has_mx_scales) skip("the instance has no block-scaled instruction");
  for (const GemmScaling& scaling : subject.scalings()) {
    const GemmCase problem{.m = 2 * rows, .n = 256, .k = 1120, .scaling = scaling};
    const Plan chosen = plan(subject.described(problem), {.device = context().device});
    EXPECT_NE(chosen.instance.find("_mx_"), std::string::npos) << problem;
  }
}

// The scales that pad a ragged k-block must not come from another row.
TEST_P(GemmInstance, MxNanScalesSpoilOnlyTheirRows) {
  if (!subject.has_mx_scales) skip("the instance has no block-scaled instruction");
  for (const int k : {160, 150, 1120}) {
    const GemmCase problem{.m = 5, .n = 131, .k = k, .placement = tight};
    GemmInputs inputs = subject.inputs(problem);
    const int blocks = (k + 31) / 32;
    inputs.a.scales.bytes()[blocks] = std::byte{255};
    inputs.b.scales.bytes().back() = std::byte{255};
    EXPECT_TRUE(subject.check(problem, inputs));
  }
}

TEST_P(GemmInstance, Groups) {
  check({{.m = 30, .n = 20, .offsets = {2, 2, 15, 15, 16, 27}, .bias = per_group},
         {.m = 9, .n = 20, .counts = {4, 0, 9}, .accumulate = true},
         {.m = 9, .n = 8, .k = 16, .offsets = {1, 4, 4, 8}, .index_type = DType::int64},
         {.m = 9, .n = 8, .k = 16, .counts = {4, 0, 9}, .index_type = DType::int64}});
}

TEST_P(GemmInstance, GroupsAlongK) {
  if (subject.has_narrower_b()) skip("the types take no k_offsets");
  std::vector<GemmCase> problems{
      {.m = 19, .n = 20, .k = 528, .k_offsets = {128, 128, 384, 528}, .bias = per_group},
      {.m = 3,
       .n = 9,
       .k = 401,
       .k_offsets = {0, 128, 384},
       .index_type = DType::int64,
       .accumulate = true}};
  if (!subject.has_scales_along_k()) {
    problems.push_back({.m = 19, .n = 9, .k = 208, .k_offsets = {3, 4, 48, 48, 96, 201}});
  }
  check(problems);
}

// epilogue_test.cpp has the rest, which does not depend on the instance.
TEST_P(GemmInstance, GatedActivationToComputedScales) {
  if (subject.a_type == DType::fp64) skip("fp64 has no activations");
  const bool is_quantized = size_of(subject.b_type) == 1;
  check({{.m = 9,
          .n = 2 * 131,
          .k = 48,
          .offsets = {1, 3, 9},
          .out_type = is_quantized ? subject.b_type : DType::fp32,
          .bias = per_group,
          .activation = Activation::silu,
          .gate = GateLayout::first,
          .out_block = is_quantized ? std::optional(ScaleBlock{1, 128}) : std::nullopt,
          .values = GemmValues::normal}});
}

// Each row of one operand holds one code, so that subnormals, NaN and infinity are all seen.
TEST_P(GemmInstance, EveryCodeHasItsValue) {
  if (size_of(subject.a_type) != 1 && size_of(subject.b_type) != 1) {
    skip("the instance has no 8-bit operand");
  }
  for (const bool is_in_a : {false, true}) {
    if (size_of(is_in_a ? subject.a_type : subject.b_type) != 1) continue;
    const GemmCase problem{.m = is_in_a ? 256 : 1, .n = is_in_a ? 1 : 256, .k = 16};
    GemmInputs inputs = subject.inputs(problem);
    HostTensor& codes = (is_in_a ? inputs.a : inputs.b).values;
    codes.fill(0);
    for (int code = 0; code < 256; ++code) codes.bytes()[code * 16 + code % 16] = std::byte(code);
    subject.check(problem, inputs);
  }
}

// The CPU's bf16 instructions take subnormal operands and sums for 0.
TEST_P(GemmInstance, TheCpuKeepsSubnormals) {
  if (subject.context.device.kind != DeviceKind::cpu || subject.a_type != DType::bf16 ||
      subject.b_type != DType::bf16) {
    skip("the instance is not the CPU's bf16");
  }
  constexpr std::int64_t k = 600;
  const GemmCase problem{.m = 40, .n = 70, .k = k, .out_type = DType::fp32};
  using Pair = std::array<double, 2>;
  for (const auto& [in_a, in_b] : {std::pair{Pair{0x1p-130, 0}, Pair{0x1p40, 0}},
                                   {{0, 0x1p40}, {0, -0x1p-133}},
                                   {{0x1p-70, 0}, {0x1p-70, 0}},
                                   {{0x1.fep-57, -0x1.fcp-57}, {0x1.fap-56, 0x1.fcp-56}},
                                   {{-0x1p-120, 0x1.02p-120}, {1, 1}}}) {
    GemmInputs inputs = subject.inputs(problem);
    inputs.a.values.fill(0);
    inputs.b.values.fill(0);
    for (const int at : {0, 1}) {
      inputs.a.values.set(37 * k + 597 + at, in_a.at(at));
      inputs.b.values.set(66 * k + 597 + at, in_b.at(at));
    }
    EXPECT_EQ(subject.run(problem, inputs).get(37 * 70 + 66),
              in_a[0] * in_b[0] + in_a[1] * in_b[1]);
  }
}

// Each product is the largest there is, and the sum is just short of 2^31.
TEST_P(GemmInstance, Int8IsExactAtTheLargestDepth) {
  if (subject.out_types().front() != DType::int32) skip("the instance has no int32 out");
  const GemmCase problem{.m = 3, .n = 3, .k = (1 << 17) - 1};
  GemmInputs inputs = subject.inputs(problem);
  for (HostTensor* operand : {&inputs.a.values, &inputs.b.values}) {
    std::memset(operand->bytes().data(), -128, problem.k);
    std::memset(operand->bytes().data() + problem.k, 127, problem.k);
  }
  subject.check(problem, inputs);
}

QK_TEST_EVERY_INSTANCE(GemmInstance, "gemm");

/// For longer tests, on one of each set of instances that differ only in their number formats or in
/// the strides of their scales.
class GemmTile : public GemmInstance {};

std::vector<Instance> one_of_each_kind() {
  std::vector<Instance> all = instances_of("gemm");
  // The finest scales stand for the rest.
  std::ranges::stable_partition(all,
                                [](const Instance& one) { return one.scale_mode == "rowwise"; });
  std::set<std::string> seen;
  std::erase_if(all, [&](const Instance& one) {
    const bool scales_depth = GemmSubject::of(one, {}).has_scales_along_k();
    const DType a = one.types.at("a");
    const auto kind = std::tuple(one.kernel, one.target, one.tile, size_of(a), a == DType::int8,
                                 size_of(one.types.at("b")), scales_depth ? one.scale_mode : "");
    return !seen.insert(testing::PrintToString(kind)).second;
  });
  return all;
}

TEST_P(GemmTile, RaggedDepths) {
  std::vector<GemmCase> problems;
  for (const int k : {0, 2, 15, 33, 64, 128, 255, 256, 257, 1400}) {
    problems.push_back({.m = std::min(rows, 21), .n = 27, .k = k, .bias = shared});
  }
  problems.push_back({.m = std::min(rows, 21), .k = 0});
  problems.push_back({.m = std::min(rows, 21), .k = 0, .bias = shared, .accumulate = true});
  check(problems);
}

// Whole chunks of 16 bytes take a pipelined loop, which here ends at each place of its ring and of
// a block of scales.
TEST_P(GemmTile, DepthsOfWholeChunks) {
  std::vector<GemmCase> problems;
  for (const int k : {16, 48, 96, 160, 208, 320, 400, 528}) {
    problems.push_back({.m = std::min(rows, 21),
                        .n = 27,
                        .k = k,
                        .batch_invariant = true,
                        .placement = problems.size() % 2 == 0 ? padded : tight});
  }
  check(problems);
}

TEST_P(GemmTile, FewRows) {
  std::vector<GemmCase> problems;
  for (const int m : {0, 2, 3, 4, 5, 8, 9, 16, 17, 33, 65}) problems.push_back({.m = m, .n = 35});
  problems.push_back({.n = 0});
  problems.push_back({.batch = 0});
  check(problems);
}

TEST_P(GemmTile, SeveralTiles) {
  check({{.m = 2 * rows + 7,
          .n = 2 * columns + 24,
          .k = is_on_gpu() ? 272 : 136,
          .out_type = subject.out_types().back(),
          .bias = shared,
          .has_column_major_scales = true}});
}

// A persistent block takes several tiles, and its pipeline wraps between them.
TEST_P(GemmTile, MoreTilesThanMultiprocessors) {
  const int tiles = is_on_gpu() ? 2 * device_info(context().device).compute_units + 4 : 20;
  check({{.m = 3, .n = 24, .k = 272, .batch = tiles, .shares_b = true, .bias = per_group},
         {.m = tiles / 2 * rows + 1, .n = 8, .k = 16},
         {.m = 2, .n = tiles / 2 * columns + 1, .k = 16}});
}

TEST_P(GemmTile, LongDepthWithFewTiles) {
  const DType narrowest = subject.out_types().back();
  check({{.m = 1, .n = 40, .k = 8192},
         {.m = std::min(rows, 13),
          .n = 37,
          .k = 4300,
          .out_type = narrowest,
          .bias = shared,
          .accumulate = true},
         {.m = 9, .n = 16, .k = 4224, .offsets = {1, 4, 4, 8}, .bias = per_group},
         {.m = 4, .n = 16, .k = 4224, .shares_b = true, .counts = {3, 0, 4}}});
}

TEST_P(GemmTile, Layouts) {
  std::vector<GemmCase> problems;
  for (const DType type : {subject.out_types().front(), subject.out_types().back()}) {
    for (const auto& [placement, out_placement, n, k] : {std::tuple{tight, tight, 40, 144},
                                                         {tight, tight, 33, 131},
                                                         {tight, tight, 131, 16},
                                                         {unaligned, padded, 40, 144},
                                                         {padded, unaligned, 40, 144}}) {
      problems.push_back({.m = 21,
                          .n = n,
                          .k = k,
                          .out_type = type,
                          .bias = shared,
                          .accumulate = problems.size() % 2 == 0,
                          .has_column_major_scales = problems.size() % 2 == 1,
                          .placement = placement,
                          .out_placement = out_placement});
    }
  }
  check(problems);
}

TEST_P(GemmTile, TransposedOperands) {
  if (size_of(subject.a_type) == 1) skip("8-bit operands cannot be transposed");
  const bool is_b_wide = size_of(subject.b_type) > 1;
  check({{.m = rows + 3, .n = 21, .k = 70, .transposes_a = true},
         {.m = 5, .n = columns + 3, .k = 70, .transposes_b = is_b_wide},
         {.m = 1, .n = 9, .k = 33, .transposes_a = true, .transposes_b = is_b_wide},
         {.m = 19,
          .n = 21,
          .k = 131,
          .offsets = {1, 6, 19},
          .transposes_a = true,
          .transposes_b = is_b_wide,
          .placement = tight},
         {.m = 19,
          .n = 21,
          .k = 35,
          .batch = 2,
          .transposes_a = true,
          .transposes_b = is_b_wide,
          .placement = unaligned}});
}

TEST_P(GemmTile, GroupsByOffsets) {
  std::vector<std::int32_t> many{0};
  for (int group = 0; group < 300; ++group) many.push_back(many.back() + group * 7 % 4);
  const DType narrowest = subject.out_types().back();
  check({{.m = 3 * rows + 12,
          .n = 24,
          .offsets = {3, 3, rows + 3, rows + 4, rows + 4, 3 * rows + 7, 3 * rows + 7},
          .out_type = narrowest,
          .bias = per_group,
          .has_column_major_scales = true},
         {.m = 12,
          .n = columns + 8,
          .k = 32,
          .offsets = {0, 5, 12},
          .accumulate = true,
          .placement = tight,
          .out_placement = tight},
         {.m = many.back(), .n = 8, .k = 32, .offsets = many, .bias = shared},
         {.m = 9, .offsets = {4, 4, 4}},
         {.m = 9, .offsets = {0}}});
}

TEST_P(GemmTile, GroupsByCounts) {
  check({{.m = rows + 9,
          .n = 24,
          .counts = {rows + 1, 0, 1, rows + 9, rows},
          .out_type = subject.out_types().back(),
          .bias = per_group,
          .has_column_major_scales = true},
         {.m = 7,
          .n = columns + 8,
          .k = 32,
          .shares_b = true,
          .counts = {2, 7},
          .placement = tight,
          .out_placement = tight},
         {.m = 7, .counts = {0, 0}}});
}

// Enough work for clusters, whose blocks share a group's rows evenly.
TEST_P(GemmTile, GroupsAlongKInEveryForm) {
  if (subject.has_narrower_b()) skip("the types take no k_offsets");
  std::vector<GemmCase> problems{{.m = rows + 1, .n = 9, .k = 256, .k_offsets = {0, 128, 256}},
                                 {.m = 2, .n = 9, .k = 4500, .k_offsets = {0, 128, 4352, 4500}}};
  for (const GemmScaling& scaling : subject.unusual_scalings()) {
    problems.push_back({.m = 5, .n = 40, .k = 300, .k_offsets = {0, 128, 300}, .scaling = scaling});
  }
  if (size_of(subject.a_type) > 1) {
    // The weight gradient, from the rows of the activations as they are.
    for (const int m : {8, 40}) {
      problems.push_back({.m = m,
                          .n = 24,
                          .k = 150,
                          .k_offsets = {0, 1, 76, 150},
                          .transposes_a = m > 8,
                          .transposes_b = true});
    }
  }
  if (subject.a_type != DType::fp64) {
    problems.push_back({.m = 17,
                        .n = 64,
                        .k = 256,
                        .k_offsets = {0, 128, 256},
                        .out_type = DType::fp32,
                        .activation = Activation::silu,
                        .gate = GateLayout::first,
                        .values = GemmValues::normal});
  }
  check(problems);
}

TEST_P(GemmTile, GroupsOfOddAndEvenHeight) {
  if (!instance().kernel.starts_with("hopper")) skip("the kernel has no clusters");
  const int n = 8 * columns + 8;
  check({{.m = 3 * rows - 5, .n = 2 * n, .k = 2048},
         {.m = 8 * rows,
          .n = n,
          .k = 2048,
          .offsets = {1, rows, 2 * rows + 1, 2 * rows + 1, 4 * rows + 9, 8 * rows - 3},
          .bias = per_group},
         {.m = 2 * rows + 9, .n = n, .k = 2048, .counts = {rows + 1, 0, 2 * rows + 9, 3}}});
}

TEST_P(GemmTile, Batches) {
  check({{.m = rows + 1, .n = 24, .batch = 3, .bias = per_group, .placement = tight},
         {.m = 5, .n = columns + 1, .k = 32, .batch = 3, .shares_b = true, .bias = shared},
         {.m = 5, .batch = 1}});
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GemmTile);
INSTANTIATE_TEST_SUITE_P(, GemmTile, testing::ValuesIn(one_of_each_kind()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
