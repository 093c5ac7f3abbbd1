// Particular values: those that other libraries get wrong, and those that the definitions single
// out.
#include <cmath>
#include <limits>
#include <utility>

#include "quantize/harness.hpp"
#include "support/index_error.hpp"

namespace quantkernels::test {
namespace {

using reference::tensor_of;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

class QuantizeValues : public DeviceTest {
 protected:
  template <class Args>
  static void call(const Args& args, DType format) {
    skip_if_left_out(plan(args, context()), {format});
    run_guarded(args, context());
  }

  static void expect_casts(DType format, const std::vector<float>& values,
                           const std::vector<float>& want) {
    const Dims shape{std::ssize(values)};
    const DeviceTensor input(device(), tensor_of(DType::fp32, shape, values));
    const DeviceTensor codes(device(), format, shape);
    call(QuantizeArgs{.input = input.view(), .output = codes.view()}, format);
    expect_same_bits(dequantized(codes.read(), {}, {}, DType::fp32),
                     tensor_of(DType::fp32, shape, want), "the value");
  }

  /// Of rows that each hold one value.
  static void expect_scales(QuantizeArgs options, DType format, const std::vector<float>& values,
                            const std::vector<float>& want) {
    const Dims shape{std::ssize(values), 1};
    const DeviceTensor input(device(), tensor_of(DType::fp32, shape, values));
    const DeviceTensor codes(device(), format, shape);
    const DeviceTensor scales(device(), DType::fp32, shape);
    options.input = input.view();
    options.output = {codes.view(), scales.view(), {1, 0}};
    call(options, format);
    expect_same_bits(scales.read(), tensor_of(DType::fp32, shape, want), "the scale");
  }
};

TEST_P(QuantizeValues, E4M3SaturatesAndKeepsSubnormals) {
  expect_casts(DType::e4m3, {464, 465, -1000, infinity, 0x1p-72F, 0x1p-10F, 1.1F * 0x1p-10F, -0.0F},
               {448, 448, -448, 448, 0, 0, 0x1p-9F, -0.0F});
}

TEST_P(QuantizeValues, E5M2NeverWritesInfinity) {
  expect_casts(DType::e5m2, {61440, -infinity, nan}, {57344, -57344, nan});
}

TEST_P(QuantizeValues, FnuzHasNoNegativeZero) {
  expect_casts(DType::e4m3fnuz, {-1e-7F, -0.0F, nan, 233, 1e9F}, {0, 0, nan, 240, 240});
}

TEST_P(QuantizeValues, HiFloat8RoundsTiesAway) {
  expect_casts(DType::hif8, {1.0625F, 45000, -infinity, 0x1p-23F, -0x1p-24F, 0x1.fp-16F},
               {1.125F, 32768, -32768, 0x1p-22F, 0, 0x1p-15F});
}

TEST_P(QuantizeValues, Int8RoundsTiesToEven) {
  expect_casts(DType::int8, {0.5F, 2.5F, -300, 127.5F, nan}, {0, 2, -128, 127, 0});
}

TEST_P(QuantizeValues, ZeroTinyAndBrokenBlocksStayApart) {
  expect_scales({}, DType::e4m3, {0, -0.0F, 1e-37F, 1e-45F, -896, infinity, nan},
                {1, 1, 0x1p-126F, 0x1p-126F, 2, nan, nan});
}

TEST_P(QuantizeValues, Pow2RoundsUpAndKeepsPowersOfTwo) {
  expect_scales({.pow2 = true}, DType::e4m3, {448, 449, 223, 0, 1e-40F},
                {1, 2, 0.5F, 1, 0x1p-126F});
}

TEST_P(QuantizeValues, MaxValue) {
  expect_scales({.max_value = 224}, DType::e4m3, {448}, {2});
  expect_scales({}, DType::int8, {254}, {2});
  expect_scales({}, DType::hif8, {30}, {2});
}

TEST_P(QuantizeValues, ZeroBlocksThatTakeTwoPasses) {
  const QuantizeSubject subject = subject_number(device(), 0);
  HostTensor data(subject.real, {3, 40000});
  // A scale far below 1 in the last tile alone, after tiles of zeros.
  data.set_at({1, 39999}, 0x1p-8F);
  data.set_at({2, 20000}, infinity);
  subject.check_quantize({.shape = data.shape(), .block = {1, 0}, .data = data});
}

TEST_P(QuantizeValues, AmaxShowsFaultsAndFoldsIntoEarlierOnes) {
  for (std::uint64_t number = 0; number < 18; number += 7) {
    const QuantizeSubject subject = subject_number(device(), number);
    for (const float extreme : {-3.0F, -infinity, nan}) {
      HostTensor data(subject.real, {9000});
      data.set(8999, extreme);
      for (const bool is_narrow : {false, true}) {
        QuantizeCase problem{.shape = data.shape(), .has_narrow_amax = is_narrow, .data = data};
        subject.check_quant_max(problem);
        for (const float earlier : {-infinity, 2.0F, 4.0F, nan, -nan}) {
          problem.earlier_amax = earlier;
          subject.check_quant_max(problem);
        }
      }
    }
  }
}

// Odd seeds leave the scale out, and a GPU then has no kernel that begins the amax.
TEST_P(QuantizeValues, AnEarlierAmaxCountsAlikeInEveryCall) {
  const QuantizeSubject subject = subject_number(device(), 0);
  for (const Dims& shape : {Dims{0}, Dims{9000}, Dims{130, 37}}) {
    for (const float earlier : {-5.0F, -0.0F, nan, -nan}) {
      for (const std::uint64_t seed : {1, 2}) {
        QuantizeCase problem{.shape = shape};
        problem.earlier_amax = earlier;
        problem.seed = seed;
        subject.check_quant_max(problem);
      }
    }
  }
}

/// On each instance of the GPU's that takes the call.
template <class Args>
void expect_reported(const Args& args, const DeviceTensor& result) {
  for (const Candidate& candidate : instances(args, {.device = Device::gpu()})) {
    if (!candidate.can_run()) continue;
    const IndexErrorWord word(Device::gpu());
    run(args, word.watching(
                  Context{.device = Device::gpu(), .instance = std::string(candidate.instance)}));
    EXPECT_EQ(word.read(), IndexError::sequence) << candidate.instance;
    const HostTensor marked = result.read();
    for (std::int64_t at = 0; at < marked.size(); ++at) ASSERT_TRUE(std::isnan(marked.get(at)));
  }
}

TEST_P(QuantizeValues, SequencesOutOfRangeAreRefusedOrGiveNan) {
  const QuantizeSubject subject = subject_number(device(), 0);
  constexpr std::int32_t most = std::numeric_limits<std::int32_t>::max();
  const std::vector<std::vector<std::int32_t>> bad_starts{
      {0, 100, 9999}, {-500, 100, 300}, {0, 280, 20}, {most, -most, most}};
  for (const std::vector<std::int32_t>& starts : bad_starts) {
    for (const auto& [block, has_offsets] :
         {std::pair{0, false}, {128, false}, {128, true}, {1, false}, {1, true}}) {
      const DeviceTensor input(device(), varied_tensor(subject.real, {300, 16}, 1),
                               {.is_tight = true});
      const DeviceTensor codes(device(), subject.format, {300, 16});
      const DeviceTensor scales(device(), DType::fp32, {block == 0 ? 2 : 300 / block + 2, 1});
      const DeviceTensor cu_seqlens(device(), tensor_of(starts), {.is_tight = true});
      const DeviceTensor offsets(device(), has_offsets ? tensor_of({-most, 3}) : HostTensor());
      const QuantizeArgs args{.input = input.view(),
                              .output = {codes.view(), scales.view(), {block, 0}, offsets.view()},
                              .cu_seqlens = cu_seqlens.view()};
      skip_if_left_out(plan(args, context()), {});
      if (device().kind == DeviceKind::cpu) {
        EXPECT_THROW(quantize(args), Error);
        EXPECT_TRUE(codes.is_unchanged() && scales.is_unchanged());
        continue;
      }
      expect_reported(args, scales);
      codes.read();  // It checks its guards.
      const DeviceTensor output(device(), HostTensor(subject.real, {300, 16}));
      const DeviceTensor ones(device(), varied_tensor(DType::fp32, scales.read().shape(), 1));
      DequantizeArgs back{
          .input = args.output, .output = output.view(), .cu_seqlens = args.cu_seqlens};
      back.input.scales = ones.view();
      if (plan(back, context())) expect_reported(back, output);
      QuantizeArgs under_given_scales = args;
      under_given_scales.output.scales = ones.view();
      under_given_scales.scales_given = true;
      if (subject.format != DType::int8) expect_reported(under_given_scales, codes);
    }
  }
}

QK_TEST_EVERY_DEVICE(QuantizeValues);

}  // namespace
}  // namespace quantkernels::test
