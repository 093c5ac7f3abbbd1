// The GEMM reference against sums worked by hand, and against wrong results.
#include "gemm/harness.hpp"
#include "reference/quantize.hpp"

namespace quantkernels::test {
namespace {

using reference::GemmReference;
using reference::tensor_of;

TEST(GemmReference, AppliesScalesGroupsBiasAndAddend) {
  const GemmInputs inputs{.a = {tensor_of(DType::int8, {3, 2}, {9, 9, 1, 2, 3, -4}),
                                tensor_of(DType::fp32, {3, 1}, {1, 2, 0.5}),
                                {1, 0}},
                          .b = {tensor_of(DType::int8, {2, 2, 2}, {1, 1, 0, 5, 2, 0, -1, 1})},
                          .bias = tensor_of(DType::fp32, {2, 2}, {10, 20, 30, 40}),
                          .addend = tensor_of(DType::fp32, {3, 2}, {7, 7, 100, 200, 300, 400}),
                          .group_offsets = {1, 2, 3}};
  const GemmReference reference(inputs);
  const HostTensor right = tensor_of(DType::fp32, {3, 2}, {7, 7, 116, 240, 333, 436.5});
  EXPECT_TRUE(reference.compare_exactly(right).passes());
  for (std::int64_t index = 0; index < right.size(); ++index) {
    HostTensor wrong = right;
    wrong.set(index, static_cast<float>(right.get(index) + 0.25));
    EXPECT_FALSE(reference.compare_exactly(wrong).passes()) << index;
    EXPECT_FALSE(reference.compare(wrong).passes()) << index;
  }
}

TEST(GemmReference, SumsEachGroupsPartOfK) {
  const GemmInputs inputs{.a = {tensor_of(DType::int8, {2, 4}, {9, 1, 2, 3, 9, 4, 5, 6})},
                          .b = {tensor_of(DType::int8, {1, 4}, {9, 1, 10, 100})},
                          .k_offsets = {1, 3, 3, 4}};
  const HostTensor right = tensor_of(DType::fp32, {3, 2, 1}, {21, 54, 0, 0, 300, 600});
  EXPECT_TRUE(GemmReference(inputs).compare_exactly(right).passes());
}

TEST(GemmReference, Gfx11sToleranceAllowsItsDriftButNoWrongProduct) {
  // Every sum is 144 times 9, so that the bound for all the outputs together hides one product.
  constexpr std::int64_t side = 128;
  constexpr std::int64_t depth = 144;
  const HostTensor threes = tensor_of(DType::e4m3, {side, depth}, std::vector(side * depth, 3.0F));
  const GemmInputs inputs{.a = {threes}, .b = {threes}};
  const GemmReference reference(inputs);
  constexpr float sum = 9 * depth;
  constexpr float ulp = 0x1p-13;
  HostTensor out =
      tensor_of(DType::fp32, {side, side}, std::vector(side * side, sum - depth * ulp));
  EXPECT_FALSE(reference.compare_exactly(out).passes());
  EXPECT_TRUE(reference.compare_closely(out, gfx11_drift).passes());
  out.set(77, sum + 1);
  EXPECT_TRUE(reference.compare(out).passes());
  EXPECT_FALSE(reference.compare_closely(out, gfx11_drift).passes());
}

TEST(GemmReference, ClampsAGateAndAllowsCodesOnlyTheirRounding) {
  // Gate and up are 9 and -20, and then 1 and 3.
  const GemmInputs inputs{.a = {tensor_of(DType::int8, {1, 1}, {1})},
                          .b = {tensor_of(DType::int8, {4, 1}, {9, -20, 1, 3})},
                          .activation = Activation::clamped_swiglu,
                          .gate = GateLayout::interleaved,
                          .out_block = {1, 128}};
  const GemmReference reference(inputs);
  EXPECT_TRUE(reference.compare(tensor_of(DType::fp32, {1, 2}, {-41.99972F, 3.383183F})).passes());
  const auto passes = [&](float low, float high, float amax_code) {
    return reference
        .compare(tensor_of(DType::int8, {1, 2}, {low, high}),
                 tensor_of(DType::fp32, {1, 1}, {41.99972F / amax_code}))
        .passes();
  };
  EXPECT_TRUE(passes(-127, 10, 127));
  EXPECT_FALSE(passes(-127, 11, 127));
  EXPECT_FALSE(passes(-100, 8, 100));
  EXPECT_FALSE(passes(-127, 16, 200));
}

TEST(GemmReference, ASampleMeetsEachBlocksScaleAndTheLastOutput) {
  GemmInputs inputs{
      .a = {{DType::e4m3, {256, 256}}, tensor_of(DType::fp32, {2, 2}, {1, 2, 3, 4}), {128, 128}},
      .b = {{DType::e5m2, {256, 256}}, tensor_of(DType::fp32, {2, 2}, {1, 0, 1, 8}), {128, 128}}};
  inputs.a.values.fill(1);
  inputs.b.values.fill(1);
  const HostTensor blocks = tensor_of(DType::fp32, {2, 2}, {128, 2176, 384, 4480});
  HostTensor out(DType::fp32, {256, 256});
  for (std::int64_t index = 0; index < out.size(); ++index) {
    out.set(index, static_cast<float>(blocks.at({index / 256 / 128, index % 256 / 128})));
  }
  const GemmReference sample(inputs, 1'000'000);
  const reference::Accuracy accuracy = sample.compare(out);
  EXPECT_TRUE(accuracy.passes() && accuracy.bound_applies()) << accuracy.describe();
  EXPECT_LT(accuracy.outputs, 4000);
  out.set(out.size() - 1, 0);
  EXPECT_FALSE(sample.compare(out).passes());
}

}  // namespace
}  // namespace quantkernels::test
