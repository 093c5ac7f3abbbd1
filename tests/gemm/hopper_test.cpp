// What only Hopper's GEMM has: a main loop for each size of tile, clusters, and a fused epilogue.
#include <algorithm>
#include <array>
#include <vector>

#include "gemm/harness.hpp"
#include "quantkernels/device.hpp"
#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

class HopperGemm : public InstanceTest {
 protected:
  void SetUp() override { subject = GemmSubject::of(instance(), context()); }

  template <class List>
  auto one_of(const List& list) {
    return list[random.between(0, std::ssize(list) - 1)];
  }

  /// Small sizes are as likely as large ones.
  std::int64_t up_to(std::int64_t most, int halvings) {
    return std::max<std::int64_t>(random.between(most / 2, most) >> random.between(0, halvings), 1);
  }

  /// From few tiles with a long K, which clusters split, to several waves.
  GemmCase drawn_problem() {
    GemmCase problem{.m = up_to(700, 7), .n = 8 * up_to(1200, 5), .k = 16 * up_to(600, 5)};
    if (subject.has_fine_scales) problem.k += 64;  // A block that spans K counts as a row's.
    while (problem.m * problem.n * problem.k > 1 << 29) problem.n /= 2;
    problem.bias = random.coin() ? GemmBias::shared : GemmBias::none;
    problem.has_column_major_scales = random.coin();
    problem.scaling = one_of(subject.scalings());
    if (subject.has_narrower_b()) {
      GemmCase extended = problem;
      extended.scaling = one_of(subject.weight_scalings());
      extended.k = (problem.k + 31) / 32 * 32;  // Or a dense 4-bit b would be refused.
      if (plan(subject.described(extended), context())) problem.scaling = extended.scaling;
      problem.is_prepacked = is_four_bit(subject.b_type) && random.coin();
      if (problem.is_prepacked) problem.k = extended.k;
    }
    return problem;
  }

  GemmSubject subject;
  reference::Random random{1};
};

TEST_P(HopperGemm, GroupsOfEverySize) {
  std::vector<std::int32_t> offsets{0};
  for (int rows = 5; rows < instance().tile.at("rows") + 8; rows += 8)
    offsets.push_back(offsets.back() + rows);
  for (const int k : {128, 256, 400}) {
    EXPECT_TRUE(subject.check({.m = offsets.back() + 2, .n = 600, .k = k, .offsets = offsets}));
  }
}

// With more tiles than blocks, results are staged apart from the operands, and fp32 in two passes.
TEST_P(HopperGemm, SeveralWavesOfWholeTiles) {
  const std::int64_t rows = instance().tile.at("rows");
  const std::int64_t columns = instance().tile.at("columns");
  const int units = device_info(context().device).compute_units;
  for (const DType type : {subject.out_types().front(), subject.out_types().back()}) {
    EXPECT_TRUE(subject.check({.m = units / 6 * rows - 3,
                               .n = 12 * columns - 8,
                               .k = 144,
                               .out_type = type,
                               .bias = GemmBias::shared}));
  }
}

// Several waves, with empty groups, a ragged last k-block and NaN in the columns before the first.
TEST_P(HopperGemm, ManyGroupsAlongK) {
  if (subject.has_narrower_b() || !subject.has_scales_along_k()) skip("it refuses k_offsets");
  for (const int k : {1024, 1040}) {
    EXPECT_TRUE(subject.check({.m = 700,
                               .n = 1000,
                               .k = k,
                               .k_offsets = {128, 128, 256, 640, 640, 896, k, k},
                               .bias = GemmBias::per_group}));
  }
}

TEST_P(HopperGemm, SeededShapes) {
  for (int trial = 0; trial < 24 && !HasFailure(); ++trial) {
    GemmCase problem = drawn_problem();
    problem.out_type = one_of(subject.out_types());
    problem.accumulate = trial % 4 == 0;
    // Its sums are exact only while they are short.
    if (subject.fast_accumulate) problem.k = std::min<std::int64_t>(problem.k, 512);
    EXPECT_TRUE(subject.check(problem));
  }
}

TEST_P(HopperGemm, SeededEpilogues) {
  if (subject.fast_accumulate) skip("its sums have no bound");
  const DType codes = size_of(subject.b_type) == 1 ? subject.b_type : DType::fp32;
  for (int trial = 0; trial < 24 && !HasFailure(); ++trial) {
    GemmCase problem = drawn_problem();
    problem.m += 8;
    problem.n = trial % 2 == 0 ? problem.n / 128 * 128 + 256 : problem.n / 2 * 2 + 256;
    problem.values = GemmValues::normal;
    problem.gate = static_cast<GateLayout>(trial % 3);
    const Activation third = trial % 3 == 0 ? Activation::none : Activation::clamped_swiglu;
    problem.activation = one_of(std::array{Activation::silu, Activation::gelu_tanh, third});
    if (subject.has_fine_scales && subject.b_type == DType::int4 && subject.a_type == DType::bf16 &&
        problem.activation == Activation::clamped_swiglu) {
      EXPECT_FALSE(subject.check(problem)) << "rounded weights would be past the bound";
      problem.activation = Activation::silu;
    }
    problem.out_type =
        random.coin() ? codes : one_of(std::array{codes, subject.out_types().back()});
    if (size_of(problem.out_type) == 1) {
      problem.scales_given = trial % 5 == 0;
      problem.out_block = ScaleBlock{1, problem.scales_given && random.coin() ? 0 : 128};
    }
    if (trial % 7 == 1) problem.batch = 2;
    if (trial % 7 == 2) problem.counts = {static_cast<int>(problem.m), 0, 5};
    if (trial % 7 == 0) problem.offsets = {1, 4, static_cast<int>(problem.m) - 1};
    EXPECT_TRUE(subject.check(problem));
  }
}

// The choice of tile may depend on M even then, and only some tiles fuse the epilogue.
TEST_P(HopperGemm, BatchInvariantBitsAreThoseOfEveryOtherTile) {
  if (subject.fast_accumulate) skip("its sums are its own");
  if (instance().kernel == "hopper_widened") skip("it refuses batch_invariant");
  GemmSubject by_default = subject;
  by_default.context.instance = {};
  GemmCase problem{.m = 21,
                   .n = 384,
                   .k = 1200,
                   .out_type = DType::fp32,
                   .batch_invariant = true,
                   .values = GemmValues::normal};
  // Each changes the problem before it.
  for (int change = 0; change < 5; ++change) {
    if (change == 1) problem.bias = GemmBias::shared;
    if (change == 2) problem.activation = Activation::silu, problem.gate = GateLayout::first;
    if (change == 3) problem.offsets = {0, 2, 21};
    if (change == 4 && size_of(subject.b_type) == 1) {
      problem.out_type = subject.b_type;
      problem.out_block = ScaleBlock{1, 128};
    }
    const GemmInputs inputs = subject.inputs(problem);
    EXPECT_TRUE(subject.run(problem, inputs) == by_default.run(problem, inputs)) << problem;
  }
}

/// The finest scales stand for the coarser ones, which have the same kernel.
std::vector<Instance> hopper_kernels() {
  std::vector<Instance> all = instances_of("gemm");
  std::erase_if(all, [](const Instance& one) {
    const bool is_coarse = one.scale_mode == "pertensor" || one.scale_mode == "no_scale";
    if (one.kernel == "hopper_mixed") return one.scale_mode != "groupwise";
    if (one.kernel == "hopper_widened") return is_coarse;
    return !one.kernel.starts_with("hopper") || (is_coarse && size_of(one.types.at("a")) == 1);
  });
  return all;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(HopperGemm);
INSTANTIATE_TEST_SUITE_P(, HopperGemm, testing::ValuesIn(hopper_kernels()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
