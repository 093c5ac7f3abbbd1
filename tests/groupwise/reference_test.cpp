// The groupwise reference against results that were worked out by hand.
#include <cmath>

#include "groupwise/harness.hpp"

namespace quantkernels::test {
namespace {

using reference::floats_of;
using reference::Recipe;
using Floats = std::vector<float>;

HostOperand quantized_row(const Floats& values, const Recipe& recipe) {
  const HostTensor row = reference::tensor_of(DType::fp32, {1, std::ssize(values)}, values);
  return quantized(row, recipe, computed_tensor_scale(row, recipe));
}

TEST(GroupwiseReference, Int4) {
  const HostOperand symmetric = quantized_row({14, -3, 5, 0}, {DType::int4, {1, 0}});
  EXPECT_EQ(floats_of(symmetric.scales), Floats{2});
  EXPECT_EQ(floats_of(symmetric.values), (Floats{7, -2, 2, 0}));

  const HostOperand shifted =
      quantized_row({-6, 24, 0, 3}, {DType::int4, {1, 0}, DType::fp16, true});
  EXPECT_EQ(floats_of(shifted.zero_points), Floats{-5});
  EXPECT_EQ(floats_of(shifted.values), (Floats{-8, 7, -5, -3}));
  EXPECT_EQ(floats_of(dequantized(shifted, DType::fp32)), (Floats{-6, 24, 0, 4}));
}

TEST(GroupwiseReference, MxScalesRoundUpUnlessAsked) {
  Recipe recipe{DType::e2m1, {1, 2}, DType::e8m0};
  const Floats values{7.5, 1, 6, -0.25, 0, 0};
  EXPECT_EQ(floats_of(quantized_row(values, recipe).scales), (Floats{2, 1, 0x1p-127}));
  recipe.rounds_down = true;
  EXPECT_EQ(floats_of(quantized_row(values, recipe).values), (Floats{6, 1, 6, 0, 0, 0}));
}

TEST(GroupwiseReference, Nvfp4) {
  const HostOperand operand = quantized_row({5376, 896, 0, 0, 12.7F, 2, NAN, 1},
                                            {DType::e2m1, {1, 2}, DType::e4m3, false, Dims{}});
  EXPECT_EQ(floats_of(operand.tensor_scale), Floats{2});
  Floats scales = floats_of(operand.scales);
  EXPECT_TRUE(std::isnan(scales.back()));
  scales.pop_back();
  EXPECT_EQ(scales, (Floats{448, 0x1p-9, 1}));
  EXPECT_EQ(floats_of(operand.values), (Floats{6, 1, 0, 0, 6, 1, 0, 0}));
}

}  // namespace
}  // namespace quantkernels::test
