// Bad groupwise calls are refused in words that name the argument, and write nothing.
#include <functional>

#include "groupwise/harness.hpp"
#include "support/refusals.hpp"

namespace quantkernels::test {
namespace {

constexpr Status invalid = Status::invalid;
constexpr Status unsupported = Status::unsupported;

/// A valid int4 operand of [4, 64] with every part, which each test then spoils.
class GroupwiseRefusals : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    skip_unless_enabled(DType::int4);
    real = {device(), varied_tensor(DType::fp32, {4, 64}, 1)};
    operand.values = {device(), DType::int4, {4, 64}};
    operand.scales = {device(), DType::e8m0, {4, 2}};
    operand.zero_points = {device(), DType::int8, {4, 2}};
    operand.tensor_scale = {device(), DType::fp32, {}};
    operand.block = {1, 32};
    starts = {device(), reference::tensor_of({0, 1, 4})};
  }

  template <class Args>
  void expect_refused(Args args, const std::function<void(Args&)>& spoil, Status status,
                      Fragments fragments) const {
    const Plan found = plan(args, context());
    skip_if_left_out(found, {});
    ASSERT_TRUE(found) << found.refusal;
    spoil(args);
    expect_error([&] { run(args, context()); }, status, fragments);
    EXPECT_TRUE(operand.is_unchanged() && real.is_unchanged());
  }

  DeviceTensor real, starts;
  DeviceOperand operand;
};

TEST_P(GroupwiseRefusals, Quantize) {
  using Args = QuantizeArgs;
  const auto refuses = [&](const std::function<void(Args&)>& spoil, Status status,
                           Fragments fragments) {
    expect_refused(Args{.input = real.view(), .output = operand.view()}, spoil, status, fragments);
  };
  const Tensor zero_points = operand.zero_points.view();
  const Tensor tensor_scale = operand.tensor_scale.view();
  refuses([](Args& a) { a.nan_to_zero = true; }, unsupported, {"nan_to_zero", "output is int4"});
  refuses([](Args& a) { a.pow2 = true; }, unsupported, {"pow2"});
  refuses([](Args& a) { a.max_value = 3; }, unsupported, {"max_value"});
  refuses([](Args& a) { a.activation = Activation::silu; }, unsupported, {"activation"});
  refuses([](Args& a) { a.up = a.input; }, unsupported, {"up needs"});
  refuses([](Args& a) { a.hadamard = 32; }, unsupported, {"hadamard"});
  refuses([](Args& a) { a.transposed = a.output.values; }, unsupported, {"transposed"});
  refuses([&](Args& a) { a.cu_seqlens = starts.view(); }, unsupported, {"cu_seqlens"});
  refuses([](Args& a) { a.rounding = Rounding::hybrid; }, invalid, {"hybrid", "int4"});
  refuses([](Args& a) { a.output.block = {1, 33}; }, unsupported, {"[1, 33]", "even"});
  refuses(
      [](Args& a) {
        a.output = {a.output.values, {a.output.scales.data(), DType::e8m0, {2, 2}}, {2, 32}};
      },
      unsupported, {"[2, 32]", "within a row"});
  refuses([](Args& a) { a.output.scales = retyped(a.output.scales, DType::e5m2); }, unsupported,
          {"output.scales is e5m2", "e8m0"});
  refuses([](Args& a) { a.output.values = retyped(a.output.values, DType::e2m1); }, unsupported,
          {"output.zero_points", "e2m1"});
  refuses(
      [](Args& a) {
        a.output.values = retyped(a.output.values, DType::hif8);
        a.output.extension = {};
      },
      unsupported, {"output.scales is e8m0", "hif8 takes fp32 scales alone"});

  refuses([](Args& a) { a.scale_rounding = ScaleRounding{2}; }, invalid, {"scale_rounding is 2"});
  refuses([](Args& a) { a.scale_rounding = ScaleRounding::floor; }, unsupported, {"zero points"});
  refuses([](Args& a) { a.scale_rounding = ScaleRounding::floor, a.scales_given = true; }, invalid,
          {"computes no e8m0 scales"});
  refuses([&](Args& a) { a.output.extension = {zero_points, {}}, a.tensor_scale_given = true; },
          invalid, {"tensor_scale_given", "output.tensor_scale"});
  refuses([](Args& a) { a.output = a.output.values, a.scales_given = true; }, invalid,
          {"scales_given", "output.scales"});
  refuses(
      [&](Args& a) { a.output.extension = {retyped(a.output.scales, DType::int8), tensor_scale}; },
      invalid, {"overlaps"});
  refuses([&](Args& a) { a.output.extension = {zero_points, {a.input.data(), DType::fp32, {}}}; },
          invalid, {"output.tensor_scale", "overlaps input"});

  // The options mean nothing to a plain 8-bit operand.
  const Tensor codes = retyped(operand.values.view(), DType::int8);
  refuses([&](Args& a) { a.output = codes, a.scale_rounding = ScaleRounding::floor; }, invalid,
          {"computes no e8m0 scales"});
  refuses([&](Args& a) { a.output = codes, a.tensor_scale_given = true; }, invalid,
          {"tensor_scale_given"});
}

TEST_P(GroupwiseRefusals, Dequantize) {
  using Args = DequantizeArgs;
  const auto refuses = [&](const std::function<void(Args&)>& spoil, Status status,
                           Fragments fragments) {
    expect_refused(Args{operand.view(), real.view()}, spoil, status, fragments);
  };
  refuses([&](Args& a) { a.cu_seqlens = starts.view(); }, unsupported, {"cu_seqlens"});
  refuses([](Args& a) { a.output = {a.output.data(), DType::fp32, {4, 32}}; }, invalid,
          {"output has shape [4, 32]", "[4, 64]"});
  refuses([](Args& a) { a.input.values = {a.input.values.data(), DType::int4, {4, 63}}; }, invalid,
          {"even size"});
  refuses([](Args& a) { a.input.extension = {{}, {a.output.data(), DType::fp32, {4}}}; }, invalid,
          {"input.tensor_scale has shape [4]"});
}

TEST_P(GroupwiseRefusals, AKernelForPlainScalesCannotBePinned) {
  const Operand scaled{retyped(operand.values.view(), DType::e4m3), operand.scales.view(), {1, 32}};
  const QuantizeArgs plain{.input = real.view(), .output = scaled.values};
  const Plan found = plan(plain, context());
  skip_if_left_out(found, {DType::e4m3});
  expect_error(
      [&] {
        run(QuantizeArgs{.input = real.view(), .output = scaled},
            {.device = device(), .instance = std::string(found.instance)});
      },
      unsupported, {"other types or scales"});
}

QK_TEST_EVERY_DEVICE(GroupwiseRefusals);

}  // namespace
}  // namespace quantkernels::test
