// Bad quantisation calls are refused in words that name the argument, and write nothing.
#include <array>
#include <cmath>
#include <functional>

#include "quantize/harness.hpp"
#include "support/refusals.hpp"

namespace quantkernels::test {
namespace {

constexpr Status invalid = Status::invalid;
constexpr Status unsupported = Status::unsupported;

/// Tensors for valid calls on a [4, 256] input, which each test then spoils.
class QuantizeRefusals : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    const QuantizeSubject subject = subject_number(device(), 0);
    real = output_types().back();
    format = subject.format;
    input = {device(), varied_tensor(real, {4, 256}, 1)};
    codes = {device(), format, {4, 256}};
    copy = {device(), format, {256, 4}};
    floats = {device(), DType::fp32, {64}};
    starts = {device(), reference::tensor_of({0, 1, 4})};
  }

  Tensor some_floats(const Dims& shape, int first = 0) const {
    return {static_cast<const float*>(floats.view().data()) + first, shape};
  }

  QuantizeArgs quantize_call() const {
    return {.input = input.view(), .output = {codes.view(), some_floats({4, 2}), {1, 128}}};
  }
  QuantMaxArgs quant_max_call() const {
    return {.input = input.view(),
            .multiplier = some_floats({1}),
            .output = codes.view(),
            .amax = some_floats({}, 1)};
  }
  UpdateMultipliersArgs update_call() const {
    return {.history = some_floats({3, 8}), .multipliers = some_floats({3}, 32), .dtype = format};
  }

  template <class Args, class Spoil>
  void expect_refused(Args args, const Spoil& spoil, Status status, Fragments fragments,
                      const Context& in = context()) const {
    skip_if_left_out(plan(args, in), {});
    spoil(args);
    const auto c_args = args.to_c();
    const qk_context c_context = in.to_c();
    expect_failure(Args::c_run(&c_args, &c_context), status, fragments);
    EXPECT_TRUE(codes.is_unchanged() && copy.is_unchanged() && floats.is_unchanged());
  }

  DType real{};
  DType format{};
  DeviceTensor input, codes, copy, floats, starts;
};

TEST_P(QuantizeRefusals, Quantize) {
  using Args = QuantizeArgs;
  const auto refuses = [&](const std::function<void(Args&)>& spoil, Status status,
                           Fragments fragments) {
    expect_refused(quantize_call(), spoil, status, fragments);
  };
  refuses([](Args& a) { a.input = {}; }, invalid, {"quantize: input is missing"});
  refuses([&](Args& a) { a.input = retyped(input.view(), DType::int8); }, unsupported,
          {"input is int8", "fp32, fp16, bf16"});
  refuses([&](Args& a) { a.output.values = retyped(codes.view(), DType::fp16); }, unsupported,
          {"output is fp16", "e4m3"});
  refuses([&](Args& a) { a.output = copy.view(); }, invalid,
          {"output has shape [256, 4]", "[4, 256]"});
  refuses([](Args& a) { a.output.block = {1, 64}; }, invalid,
          {"output.scales has shape [4, 2]", "[4, 4]"});
  refuses([&](Args& a) { a.output.scales = {floats.view().data(), DType::fp32, {4, 2}, {1, 1}}; },
          invalid, {"output.scales", "overlap"});
  refuses([&](Args& a) { a.output.values = retyped(input.view(), format); }, invalid,
          {"overlaps input"});
  refuses([](Args& a) { a.rounding = Rounding{9}; }, invalid, {"rounding is 9"});
  refuses(
      [&](Args& a) {
        a.rounding = format == DType::hif8 ? Rounding::nearest_even : Rounding::hybrid;
      },
      invalid, {format == DType::hif8 ? "nearest_even" : "hybrid", to_string(format)});
  refuses([](Args& a) { a.max_value = -1; }, invalid, {"max_value is -1"});
  refuses([](Args& a) { a.max_value = 65'000; }, invalid, {"max_value is 65000", "saturates at"});
  if (format == DType::e4m3) {
    refuses([](Args& a) { a.max_value = 449; }, invalid, {"max_value is 449", "saturates at 448"});
  }
  refuses([](Args& a) { a.max_value = std::nanf(""); }, invalid, {"max_value is nan"});
  refuses([](Args& a) { a.pow2 = a.scales_given = true; }, invalid, {"pow2", "computes no scales"});
  refuses([](Args& a) { a = {.input = a.input, .output = a.output.values, .scales_given = true}; },
          invalid, {"scales_given", "output.scales"});
  refuses([](Args& a) { a.activation = Activation{7}; }, invalid, {"activation is 7"});
  refuses([](Args& a) { a.activation = Activation::clamped_swiglu; }, unsupported, {"only gemm"});
  for (const std::int64_t order : {-32, 1, 16, 96, 256}) {
    refuses([=](Args& a) { a.hadamard = order; }, invalid, {"hadamard is", "32, 64 or 128"});
  }
  const auto rotating = [&](const Dims& shape) {
    return Args{.input = {input.view().data(), real, shape},
                .output = Tensor(codes.view().data(), format, shape),
                .hadamard = 64};
  };
  refuses([&](Args& a) { a = rotating({4, 96}); }, invalid, {"hadamard is 64", "[4, 96]"});
  refuses([&](Args& a) { a = rotating({}); }, invalid, {"hadamard is 64", "no last axis"});
  refuses([&](Args& a) { a = rotating({128}), a.cu_seqlens = starts.view(); }, invalid,
          {"hadamard would mix the tokens"});
  refuses([](Args& a) { a.up = a.input; }, invalid, {"up is given", "activation"});
  refuses(
      [&](Args& a) {
        a.activation = Activation::silu, a.up = Tensor(input.view().data(), real, {4, 128});
      },
      invalid, {"up has shape [4, 128]"});
  refuses([&](Args& a) { a.transposed = codes.view(); }, invalid,
          {"transposed has shape [4, 256]", "[256, 4]"});
  refuses([&](Args& a) { a.transposed.scales = some_floats({1}, 32); }, invalid,
          {"transposed is missing"});
  refuses([&](Args& a) { a.transposed = {copy.view(), some_floats({1}), {0, 0}}; }, invalid,
          {"transposed.scales", "overlaps output.scales"});
}

TEST_P(QuantizeRefusals, PackedBatches) {
  using Args = QuantizeArgs;
  const Args packed{.input = input.view(),
                    .output = {codes.view(), some_floats({4, 1}), {2, 0}},
                    .cu_seqlens = starts.view()};
  const auto refuses = [&](const std::function<void(Args&)>& spoil, Status status,
                           Fragments fragments) {
    expect_refused(packed, spoil, status, fragments);
  };
  refuses([&](Args& a) { a.output.scales = some_floats({2, 1}); }, invalid,
          {"of 2 sequences", "needs [4, 1]"});
  refuses([&](Args& a) { a.cu_seqlens = retyped(starts.view(), DType::int64); }, unsupported,
          {"cu_seqlens is int64", "int32"});
  refuses([](Args& a) { a.cu_seqlens = {nullptr, DType::int32, {0}}; }, invalid,
          {"cu_seqlens is empty"});
  refuses([&](Args& a) { a.output.block_offsets = {starts.view().data(), DType::int32, {1}}; },
          invalid, {"output.block_offsets has shape [1]", "[2]"});
  refuses([&](Args& a) { a.transposed = copy.view(); }, unsupported,
          {"varlen batch", "transposed"});
  if (device().kind == DeviceKind::gpu) return;
  const std::array<std::int32_t, 3> bad{0, 5, 4};
  refuses([&](Args& a) { a.cu_seqlens = {bad.data(), {3}}; }, invalid,
          {"cu_seqlens[1] is 5", "0 to 4"});
  refuses([&](Args& a) { a.output.block_offsets = {bad.data(), {2}}; }, invalid,
          {"block_offsets[1] is 5", "rows 1 to 3"});
}

TEST_P(QuantizeRefusals, Dequantize) {
  const DequantizeArgs valid{.input = codes.view(), .output = input.view()};
  expect_refused(valid, [&](DequantizeArgs& a) { a.input = input.view(); }, unsupported,
                 {"dequantize: input is"});
  expect_refused(valid, [&](DequantizeArgs& a) { a.input = copy.view(); }, invalid,
                 {"output has shape [4, 256]", "[256, 4]"});
}

TEST_P(QuantizeRefusals, QuantMax) {
  using Args = QuantMaxArgs;
  const auto refuses = [&](const std::function<void(Args&)>& spoil, Status status,
                           Fragments fragments) {
    expect_refused(quant_max_call(), spoil, status, fragments);
  };
  refuses([](Args& a) { a.multiplier = {}; }, invalid, {"quant_max: multiplier is missing"});
  refuses([&](Args& a) { a.multiplier = some_floats({2}, 8); }, invalid,
          {"multiplier has shape [2]", "one value"});
  refuses([](Args& a) { a.amax = {a.amax.data(), DType::int32, {1}}; }, unsupported,
          {"amax is int32", "fp32"});
  refuses([](Args& a) { a.scale = a.multiplier; }, invalid, {"scale", "overlaps multiplier"});
  refuses(
      [&](Args& a) {
        a.transposed = retyped(copy.view(), format == DType::int8 ? DType::e4m3 : DType::int8);
      },
      unsupported, {"transposed is", "one type"});
}

TEST_P(QuantizeRefusals, WorkspaceOfANarrowAmax) {
  if (real == DType::fp32) skip("DTYPES has no 16-bit type");
  QuantMaxArgs args = quant_max_call();
  args.amax = {args.amax.data(), real, {1}};
  const Plan found = plan(args, context());
  skip_if_left_out(found, {});
  ASSERT_EQ(found.workspace_bytes, device().kind == DeviceKind::gpu ? 4 : 0);
  if (found.workspace_bytes == 0) return;
  const auto refuses = [&](void* workspace, std::size_t bytes, Status status, Fragments fragments) {
    expect_refused(args, [](QuantMaxArgs&) {}, status, fragments,
                   {.device = device(), .workspace = workspace, .workspace_bytes = bytes});
  };
  refuses(nullptr, 4, Status::workspace_too_small, {"has 0 bytes", "needs 4"});
  refuses(some_floats({1}, 16).data(), 3, Status::workspace_too_small, {"has 3 bytes", "needs 4"});
  refuses(some_floats({1}, 17).data(), 4, invalid, {"context.workspace", "16 bytes"});
  refuses(codes.view().data(), 4, invalid, {"context.workspace", "overlaps output"});
}

TEST_P(QuantizeRefusals, UpdateMultipliers) {
  using Args = UpdateMultipliersArgs;
  const auto refuses = [&](const std::function<void(Args&)>& spoil, Status status,
                           Fragments fragments) {
    expect_refused(update_call(), spoil, status, fragments);
  };
  refuses([&](Args& a) { a.history = some_floats({3}); }, invalid,
          {"history has shape [3]", "[tensors, length]"});
  refuses([&](Args& a) { a.history = some_floats({3, 0}); }, invalid,
          {"history [3, 0]", "at least 1"});
  refuses([&](Args& a) { a.multipliers = some_floats({4}, 32); }, invalid,
          {"multipliers has shape [4]", "[3]"});
  refuses([](Args& a) { a.dtype = DType::bf16; }, invalid, {"dtype is bf16", "8-bit"});
  refuses([](Args& a) { a.margin = 17; }, invalid, {"margin is 17", "-16 to 16"});
  refuses([](Args& a) { a.scales = a.multipliers; }, invalid, {"scales", "overlaps multipliers"});
}

QK_TEST_EVERY_DEVICE(QuantizeRefusals);

}  // namespace
}  // namespace quantkernels::test
