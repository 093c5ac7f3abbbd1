// prepack, and the calls that read what it makes. hopper_test.cpp multiplies by it too.
#include "reference/prepack.hpp"

#include "gemm/harness.hpp"
#include "quantkernels/device.hpp"
#include "quantkernels/layout.hpp"
#include "support/trials.hpp"

namespace quantkernels::test {
namespace {

using reference::PrepackCase;
using reference::PrepackTrial;

class PrepackInstance : public InstanceTest {
 protected:
  static DType type() { return instance().types.at("input"); }
};

TEST_P(PrepackInstance, BothWays) {
  for (const bool to_plain : {false, true}) {
    for (const Dims& shape : {Dims{1, 32}, {37, 288}, {3, 11, 96}, {0, 64}, {2, 4, 0}}) {
      check_trial<PrepackTrial>(PrepackCase{type(), shape, to_plain}, context(),
                                Arrangement::tight);
    }
  }
}

TEST_P(PrepackInstance, UnalignedPlainRowsWithGaps) {
  PrepackTrial trial({type(), {2, 5, 64}});
  trial.draw();
  const Layout loose{.strides = {402, 70, 1}, .offset = 2};
  const DeviceTensor given(context().device, trial.input.contents, loose);
  const DeviceTensor packed(context().device, type(), {2, 5, 64}, {.strides = {96, 192, 1}});
  const DeviceTensor restored(context().device, type(), {2, 5, 64}, loose);
  using enum WeightLayout;
  run_guarded(PrepackArgs{given.view(), packed.view(), plain, interleaved}, context());
  run_guarded(PrepackArgs{packed.view(), restored.view(), interleaved, plain}, context());
  EXPECT_TRUE(packed.read() == trial.expected);
  EXPECT_TRUE(restored.read() == trial.input.contents);
}

TEST_P(PrepackInstance, InPlace) {
  PrepackTrial trial({type(), {70, 160}});
  trial.draw();
  const DeviceTensor codes(context().device, trial.input.contents);
  run_guarded(PrepackArgs{codes.view(), codes.view(), {}, WeightLayout::interleaved}, context());
  EXPECT_TRUE(codes.read() == trial.expected);
}

QK_TEST_EVERY_INSTANCE(PrepackInstance, "prepack");

TEST(Prepack, RefusalsNameTheCause) {
  skip_unless_enabled(DType::int4);
  PrepackTrial trial({});
  trial.draw();
  const auto expect = [&](auto spoil, Status status, Fragments fragments) {
    expect_refused(trial, spoil, status, fragments);
  };
  expect([](auto& args) { args.output_layout = {}; }, Status::invalid, {"use the input as it is"});
  expect([](auto& args) { args.input_layout = WeightLayout{7}; }, Status::unsupported,
         {"input_layout is 7"});
  expect([](auto& args) { args.output = resized(args.output, 0, 4); }, Status::invalid,
         {"output", "[5, 96]"});
  expect(
      [](auto& args) {
        args.input = resized(args.input, 1, 48);
        args.output = resized(args.output, 1, 48);
      },
      Status::invalid, {"output", "multiples of 32"});
}

class Prepacked : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    skip_unless_enabled(DType::int4);
    skip_unless_enabled(DType::bf16);
  }

  static bool is_hopper() { return device_info(device()).target == "sm_90"; }

  GemmSubject subject{context(), DType::bf16, DType::int4, "groupwise"};
};

TEST_P(Prepacked, OnlyHoppersOwnKernelsAskForIt) {
  const auto layout_for = [&](std::int64_t k, DType scales, DType a_type) {
    const GemmScaling scaling{.b = ScaleBlock{1, 32, false, scales}};
    const GemmArgs args = subject.described({.k = k, .scaling = scaling});
    skip_if_left_out(plan(args, context()), {DType::bf16, DType::int4});
    return fastest_layout(args.b, a_type, device());
  };
  EXPECT_EQ(layout_for(256, DType::bf16, DType::bf16) == WeightLayout::interleaved, is_hopper());
  EXPECT_EQ(layout_for(272, DType::bf16, DType::bf16), WeightLayout::plain);
  EXPECT_EQ(layout_for(256, DType::e8m0, DType::bf16), WeightLayout::plain);
  EXPECT_EQ(layout_for(256, DType::bf16, DType::int8), WeightLayout::plain);
}

// On Hopper, these reach the portable kernel.
TEST_P(Prepacked, AnyCallTakesItWhereItIsFastestAndNoneElsewhere) {
  const GemmScaling by_16{.b = ScaleBlock{1, 16}};
  for (const GemmCase& problem :
       {GemmCase{.m = 70, .n = 131, .k = 416, .scaling = by_16, .is_prepacked = true},
        {.m = 3, .n = 9, .k = 2080, .transposes_a = true, .is_prepacked = true}}) {
    if (is_hopper()) {
      subject.check(problem);
    } else if (const Plan found = plan(subject.described(problem), context());
               found.status != Status::not_built) {
      EXPECT_NE(found.refusal.find("prepacked"), std::string::npos) << found.refusal;
    }
  }
}

TEST_P(Prepacked, AGpuDequantisesIt) {
  const GemmCase problem{.n = 9, .k = 160, .batch = 2, .is_prepacked = true};
  const GemmInputs inputs = subject.inputs(problem);
  const GemmTensors placed = subject.tensors(problem, inputs);
  const DeviceTensor real(device(), DType::fp32, inputs.b.values.shape());
  const DequantizeArgs args{.input = placed.args().b, .output = real.view()};
  skip_if_left_out(plan(args, context()), {DType::int4});
  if (device().kind == DeviceKind::cpu) {
    return expect_error([&] { run(args, context()); }, Status::unsupported, {"prepacked"});
  }
  run_guarded(args, context());
  const HostTensor got = real.read();
  reference::Row wanted(problem.k);
  for (std::int64_t row = 0; row < 2 * problem.n; ++row) {
    inputs.b.read_row(row, wanted);
    EXPECT_EQ(reference::row_of(got, row), wanted);
  }
}

QK_TEST_EVERY_DEVICE(Prepacked);

}  // namespace
}  // namespace quantkernels::test
