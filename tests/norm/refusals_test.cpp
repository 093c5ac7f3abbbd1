// Bad norm calls are refused in words that name the argument, and write nothing.
#include <cmath>
#include <functional>

#include "norm/harness.hpp"
#include "support/refusals.hpp"

namespace quantkernels::test {
namespace {

constexpr Status invalid = Status::invalid;
constexpr Status unsupported = Status::unsupported;

Tensor reshaped(const Tensor& tensor, const Dims& shape) {
  return {tensor.data(), tensor.dtype(), shape};
}

/// Spoils a call with every option, on a [4, 256] input.
template <class Args>
void expect_refused(Status status, const char* words, const std::function<void(Args&)>& spoil) {
  constexpr bool is_backward = std::is_same_v<Args, NormBackwardArgs>;
  const NormSubject subject = norm_subjects(Device::cpu(), {is_backward}).front();
  const NormCase of = subject.fitted(full_case({4, 256}));
  const NormCall call(Device::cpu(), of, of.random_inputs());
  Args args;
  if constexpr (is_backward) {
    args = of.backward_args(call.views());
  } else {
    args = of.forward_args(call.views());
  }
  spoil(args);
  expect_error([&] { run(args, {}); }, status, {words});
  EXPECT_TRUE(call.is_unchanged()) << words;
}

constexpr auto forward = expect_refused<NormArgs>;
constexpr auto backward = expect_refused<NormBackwardArgs>;

TEST(NormRefusals, TheInput) {
  forward(invalid, "norm: input is missing", [](auto& args) { args.input = {}; });
  forward(invalid, "input has no axes", [](auto& args) { args.input = reshaped(args.input, {}); });
  forward(unsupported, "input is int8; use one of fp32, fp16, bf16, fp64",
          [](auto& args) { args.input = retyped(args.input, DType::int8); });
  forward(unsupported, "input [1048577] is too wide; the last axis has at most 1048576",
          [](auto& args) { args.input = reshaped(args.input, {QK_NORM_MAX_WIDTH + 1}); });
  forward(unsupported, "input has strides [1, 4], but the last must be 1", [](auto& args) {
    args.input = {args.input.data(), args.input.dtype(), {4, 256}, {1, 4}};
  });
}

TEST(NormRefusals, TheRotation) {
  forward(invalid, "hadamard is 256; use 32, 64 or 128", [](auto& args) { args.hadamard = 256; });
  forward(unsupported, "hadamard is set, but output is",
          [](auto& args) { args = {.input = args.input, .output = args.sum, .hadamard = 32}; });
  if (!is_enabled(DType::e4m3)) return;
  const auto rotate = [](NormArgs& args, DType type, const Dims& shape) {
    args = {.input = {args.input.data(), type, shape},
            .output = reshaped(args.output.values, shape),
            .hadamard = 64};
  };
  forward(invalid, "hadamard is 64, but input [4, 96] has no last axis that it divides",
          [&](auto& args) { rotate(args, args.input.dtype(), {4, 96}); });
  forward(unsupported, "hadamard is set, but input is fp64",
          [&](auto& args) { rotate(args, DType::fp64, {1, 64}); });
}

TEST(NormRefusals, TensorsThatDoNotFitTheInput) {
  forward(invalid, "residual has shape [4, 128], but input needs [4, 256]",
          [](auto& args) { args.residual = reshaped(args.residual, {4, 128}); });
  forward(unsupported, "sum is int8, but input is",
          [](auto& args) { args.sum = retyped(args.sum, DType::int8); });
  forward(invalid, "weight has shape [255], but one value for each column of input needs [256]",
          [](auto& args) { args.weight = reshaped(args.weight, {255}); });
  forward(unsupported, "use fp32 or the input's type",
          [](auto& args) { args.bias = retyped(args.bias, DType::int8); });
  forward(invalid, "rstd has shape [4, 1], but one value for each row of input needs [4]",
          [](auto& args) { args.rstd = reshaped(args.rstd, {4, 1}); });
  forward(unsupported, "mean is fp16",
          [](auto& args) { args.mean = retyped(args.mean, DType::fp16); });
  forward(invalid, "amax has shape [2]", [](auto& args) { args.amax = reshaped(args.amax, {2}); });
  forward(invalid, "output is missing", [](auto& args) { args.output = {}; });
  backward(invalid, "norm_backward: mean is missing", [](auto& args) { args.mean = {}; });
  backward(invalid, "rstd is missing", [](auto& args) { args.rstd = {}; });
  backward(invalid, "grad_output is missing", [](auto& args) { args.grad_output = {}; });
  backward(invalid, "grad_weight has shape [4]",
           [](auto& args) { args.grad_weight = reshaped(args.grad_weight, {4}); });
}

TEST(NormRefusals, Options) {
  forward(invalid, "kind is 2", [](auto& args) { args.kind = static_cast<NormKind>(2); });
  forward(invalid, "bias is given, but RMS norm has no",
          [](auto& args) { args.kind = NormKind::rms; });
  backward(invalid, "mean is given, but RMS norm has no",
           [](auto& args) { args.kind = NormKind::rms; });
  forward(invalid, "eps is -1", [](auto& args) { args.eps = -1; });
  forward(invalid, "eps is nan", [](auto& args) { args.eps = std::nan(""); });
  forward(invalid, "output is int8 with no scale",
          [](auto& args) { args.output = {retyped(args.output.values, DType::int8)}; });
  forward(invalid, "accumulate_amax is set, but amax is missing", [](auto& args) {
    args.accumulate_amax = true;
    args.amax = {};
  });
  forward(invalid, "dropout.probability is 1.5; use 0 to 1",
          [](auto& args) { args.dropout.probability = 1.5; });
  forward(unsupported, "dropout.device_seed is int32; use int64", [](auto& args) {
    args.dropout.device_seed = retyped(args.dropout.device_seed, DType::int32);
  });
  backward(unsupported, "; use int8", [](auto& args) { args.dropout.mask = args.input; });
}

TEST(NormRefusals, QuantisedOutputs) {
  skip_unless_enabled(DType::e4m3);
  forward(unsupported, "output is hif8",
          [](auto& args) { args.output.values = retyped(args.output.values, DType::hif8); });
  forward(invalid, "output has scales, but is", [](auto& args) { args.output.values = args.sum; });
  forward(unsupported, "output [4, 256] has block [0, 0]; use 1 along the leading axes",
          [](auto& args) { args.output = {args.output.values, reshaped(args.output.scales, {})}; });
  forward(unsupported, "has block [1, 200]", [](auto& args) { args.output.block = {1, 200}; });
  forward(invalid, "pow2 is set, but this call computes no scales",
          [](auto& args) { args.pow2 = args.scales_given = true; });
  forward(invalid, "scales_given is set, but output.scales is missing", [](auto& args) {
    args.output = args.output.values;
    args.scales_given = true;
  });
}

TEST(NormRefusals, OverlapsThatAreNotInPlace) {
  forward(invalid, "overlaps", [](auto& args) { args.rstd = args.mean; });
  forward(invalid, "overlaps", [](auto& args) { args.output = args.sum = args.input; });
  forward(invalid, "overlaps", [](auto& args) {
    args.sum = args.residual;
    args.residual = {args.sum.data(), args.sum.dtype(), {4, 256}, {0, 1}};
  });
  backward(invalid, "overlaps input", [](auto& args) { args.grad_input = args.input; });
  backward(invalid, "overlaps", [](auto& args) { args.grad_residual = args.grad_input; });
}

TEST(NormRefusals, FieldsThatOnlyCCanSpoil) {
  std::vector<float> values(4);
  const Tensor row(values.data(), {4});
  const qk_norm_args valid = NormArgs{.input = row, .output = row}.to_c();
  qk_norm_args args = valid;
  args.dropout.reserved[3] = 1;
  expect_failure(qk_norm(&args, nullptr), unsupported, {"dropout.reserved is not zero"});
  args.dropout = valid.dropout;
  args.eps = 0.5;
  expect_failure(qk_norm(&args, nullptr), invalid, {"eps is 0.5, but has_eps is 0"});
}

TEST(Abi, NormFieldsStayPut) {
  EXPECT_EQ(sizeof(qk_dropout), 488U);
  EXPECT_EQ(offsetof(qk_norm_args, accumulate_amax), 2628U);
  EXPECT_EQ(offsetof(qk_norm_backward_args, dropout_after), 2232U);
}

}  // namespace
}  // namespace quantkernels::test
