// Hard values, dropout masks, repeatability, and the quantised output as GEMM's operand.
#include <cmath>
#include <limits>

#include "norm/harness.hpp"
#include "quantkernels/gemm.hpp"
#include "reference/philox.hpp"
#include "reference/quantize.hpp"

namespace quantkernels::test {
namespace {

using reference::tensor_of;

class NormValues : public DeviceTest {
 protected:
  static NormSubject forward(DType type) {
    for (const NormSubject& subject : norm_subjects(device(), {false})) {
      if (subject.type == type) return subject;
    }
    skip("this build has no " + std::string(to_string(type)) + " norm");
  }
};

TEST_P(NormValues, LargeMeanAndSmallSpread) {
  const HostTensor input = tensor_of(DType::fp32, {1, 4}, {40000, 40001, 40002, 40003});
  const auto outputs = forward(DType::fp32).check({.shape = {1, 4}}, {}, {{"input", input}});
  for (int column = 0; column < 4; ++column) {
    EXPECT_NEAR(outputs->at("output").get(column), (column - 1.5) / std::sqrt(1.25), 1e-4);
  }
  for (const std::int64_t width : {100, 5000}) {
    forward(DType::fp32).check({.shape = {3, width}, .has_statistics = true, .input_mean = 3000});
  }
}

TEST_P(NormValues, TheSumIsNormalisedBeforeItIsRounded) {
  // Each sum rounds to 256 in bf16.
  const auto outputs =
      forward(DType::bf16)
          .check({.shape = {1, 2}, .has_residual = true, .has_sum = true, .eps = 0}, {},
                 {{"input", tensor_of(DType::bf16, {1, 2}, {0.25, 0.75})},
                  {"residual", tensor_of(DType::bf16, {1, 2}, {256, 256})}});
  EXPECT_TRUE(outputs->at("sum") == tensor_of(DType::bf16, {1, 2}, {256, 256}));
  EXPECT_TRUE(outputs->at("output") == tensor_of(DType::bf16, {1, 2}, {-1, 1}));
}

TEST_P(NormValues, SquaresDoNotOverflowInFp16) {
  forward(DType::fp16).check({.shape = {2, 300}, .kind = NormKind::rms, .input_mean = 30000});
}

TEST_P(NormValues, ZeroAndFaultyRowsStayApart) {
  for (const NormSubject& subject : norm_subjects(device())) {
    HostTensor input = reference::random_tensor(subject.type, {5, 272}, 1);
    for (int column = 0; column < 272; ++column) input.set_at({1, column}, 0);
    input.set_at({3, 200}, std::numeric_limits<float>::quiet_NaN());
    for (const DType format : {DType::none, DType::e4m3, DType::int8}) {
      subject.check({.shape = input.shape(),
                     .weight = NormVector::like_input,
                     .has_statistics = true,
                     .format = format,
                     .block = {1, format == DType::int8 ? 0 : 128},
                     .has_amax = true},
                    {}, {{"input", input}});
    }
  }
}

TEST_P(NormValues, QuantisesExactlyAsQuantizeDoes) {
  const NormSubject subject = forward(DType::fp32);
  for (const DType format :
       {DType::e4m3, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz, DType::int8}) {
    if (!is_enabled(format)) continue;
    // With eps 0 an input of ones is normalised exactly, so y is the weight.
    NamedTensors inputs{{"input", {DType::fp32, {1, 512}}},
                        {"weight", reference::random_tensor(DType::fp32, {512}, 2)}};
    inputs["input"].fill(1);
    const HostTensor y = tensor_of(DType::fp32, {1, 512}, floats_of(inputs["weight"]));
    for (const reference::Blocking& blocking : {reference::Blocking{{1, 0}}, {{1, 128}}}) {
      const auto got = subject.check({.shape = y.shape(),
                                      .kind = NormKind::rms,
                                      .weight = NormVector::fp32,
                                      .eps = 0,
                                      .format = format,
                                      .block = blocking.block},
                                     {}, inputs);
      const HostTensor scales = computed_scales(y, blocking, format, 0, false);
      EXPECT_TRUE(got->at("scales") == scales) << format;
      EXPECT_TRUE(got->at("output") ==
                  quantized(y, blocking, scales, format, reference::Cast(format)))
          << format;
    }
  }
}

TEST_P(NormValues, AmaxAccumulates) {
  const NormSubject subject = norm_subjects(device(), {false}).front();
  for (const std::int64_t rows : {0, 3}) {
    const NormCase of = subject.fitted({.shape = {rows, 40}, .has_amax = true});
    const double alone = subject.check(of)->at("amax").get(0);
    for (const float before : {0.5F, 100.0F}) {
      const NormCall call(device(), of, of.random_inputs());
      const DeviceTensor amax(device(), tensor_of(DType::fp32, {1}, {before}));
      NormArgs args = of.forward_args(call.views());
      args.amax = amax.view();
      args.accumulate_amax = true;
      run_guarded(args, context());
      EXPECT_EQ(amax.read().get(0), std::max<double>(alone, before));
    }
  }
}

TEST_P(NormValues, TheSeededMaskIsTheDocumentedOne) {
  const NormSubject subject = norm_subjects(device(), {false}).front();
  for (const std::int64_t width : {13, 1024}) {
    HostTensor ones(subject.type, {3, width});
    ones.fill(1);
    const NormCase of{.shape = ones.shape(), .has_sum = true, .dropout = 0.5, .seed = 9};
    const HostTensor sum = subject.check(of, {}, {{"input", ones}})->at("sum");
    for (int row = 0; row < 3; ++row) {
      const auto mask =
          reference::seeded_mask(of.dropout_seed(), of.dropout_offset(), 0.5, row, width);
      for (int column = 0; column < width; ++column) {
        ASSERT_EQ(sum.at({row, column}), 2 * mask[column]) << row << ", " << column;
      }
    }
  }
}

TEST_P(NormValues, WhatIsDroppedHasNoEffect) {
  for (const NormSubject& subject : norm_subjects(device())) {
    NormCase of = usual_case({2, 48});
    of.has_residual = true;
    of.dropout = 1;
    of.is_dropout_after = subject.is_backward;
    HostTensor faulty(subject.type, of.shape);
    faulty.fill(std::numeric_limits<float>::infinity());
    subject.check(of, {}, {{subject.is_backward ? "grad_output" : "input", faulty}});
  }
}

TEST_P(NormValues, ResultsRepeatWithAnyNumberOfThreads) {
  for (const bool is_backward : {false, true}) {
    NormSubject subject = norm_subjects(device(), {is_backward}).front();
    const NormCase of = full_case({300, 400});
    subject.context.threads = 1;
    const auto first = subject.check(of);
    subject.context.threads = 5;
    EXPECT_TRUE(subject.check(of) == first);
  }
}

TEST_P(NormValues, TheQuantisedOutputIsAnOperandOfGemm) {
  skip_unless_enabled(DType::e4m3);
  const NormSubject subject = norm_subjects(device(), {false}).front();
  constexpr int width = 256;
  for (const std::int64_t block : {0, 128}) {
    NormCase of = fused_case({5, width});
    of.block = {1, block};
    of = subject.fitted(of);
    const NormCall call(device(), of, of.random_inputs(), {.reverses_axes = true});
    const NamedTensors outputs = call.run(context());

    HostOperand identity{{DType::e4m3, {width, width}}, {}, {block == 0 ? 1 : block, block}};
    for (int index = 0; index < width; ++index) identity.values.set_at({index, index}, 1);
    identity.scales = {DType::fp32, scales_shape({width, width}, identity.block)};
    identity.scales.fill(1);
    const DeviceOperand b(device(), identity);
    const DeviceTensor product(device(), DType::fp32, of.shape);
    const GemmArgs args{
        .a = of.forward_args(call.views()).output, .b = b.view(), .out = product.view()};
    skip_if_left_out(plan(args, context()), {});
    run_guarded(args, context());

    const HostOperand a{outputs.at("output"), outputs.at("scales"), of.block};
    const HostTensor got = product.read();
    for (std::int64_t index = 0; index < got.size(); ++index) {
      ASSERT_NEAR(got.get(index), a.values.get(index) * a.scales.get(a.scale_index(index)), 1e-5);
    }
  }
}

QK_TEST_EVERY_DEVICE(NormValues);

// The published known answers
TEST(NormReference, PhiloxIsPhilox) {
  using reference::Words;
  EXPECT_EQ(reference::philox({}, {}), (Words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
  EXPECT_EQ(
      reference::philox({0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}, {0xA4093822, 0x299F31D0}),
      (Words{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}));
}

TEST(NormReference, NoticesOneWrongByteInAnyOutput) {
  for (const NormSubject& subject : norm_subjects(Device::cpu())) {
    const NormCase of = subject.fitted(full_case({3, 130}));
    const NamedTensors right = *subject.check(of);
    for (const auto& [name, tensor] : right) {
      NamedTensors wrong = right;
      wrong[name].bytes().back() ^= std::byte{0x10};
      if (tensor.get(tensor.size() - 1) == 0) wrong[name].set(tensor.size() - 1, 1);
      EXPECT_FALSE(compare_norm(of, of.random_inputs(), wrong).passes()) << name;
    }
  }
}

}  // namespace
}  // namespace quantkernels::test
