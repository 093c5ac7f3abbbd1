// Activations, gates and 8-bit results. int8 operands have the tightest bound, which tells the two
// GELUs apart, and their two modes give the epilogue both int32 and fp32 sums.
#include <cmath>
#include <vector>

#include "gemm/harness.hpp"
#include "reference/quantize.hpp"
#include "support/index_error.hpp"

namespace quantkernels::test {
namespace {

using enum DType;
using enum MatrixPlacement;
constexpr Activation silu = Activation::silu;
constexpr Activation clamped_swiglu = Activation::clamped_swiglu;
constexpr GateLayout first = GateLayout::first;
constexpr GateLayout interleaved = GateLayout::interleaved;
constexpr ScaleBlock computed{1, 128};

class GemmEpilogue : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    skip_if_left_out(plan(subject().described({}), context()), {int8});
  }

  static GemmSubject subject(const char* mode = "rowwise") {
    return {.context = context(), .a_type = int8, .b_type = int8, .scale_mode = mode};
  }

  static void check(GemmCase problem, const char* mode = "rowwise") {
    problem.values = GemmValues::normal;
    subject(mode).check(problem);
  }

  static std::vector<DType> code_types() {
    std::vector<DType> types{e4m3, e5m2, e4m3fnuz, e5m2fnuz, int8};
    std::erase_if(types, [](DType type) { return !is_enabled(type); });
    return types;
  }
};

// At this K, sums lie on both sides of the clamp, and on each activation's bend.
TEST_P(GemmEpilogue, EachActivationAndGate) {
  for (const Activation activation :
       {silu, Activation::gelu, Activation::gelu_tanh, clamped_swiglu}) {
    for (const GateLayout gate : {GateLayout::none, first, interleaved}) {
      if (activation == clamped_swiglu && gate == GateLayout::none) continue;
      check({.m = 35,
             .n = 72,
             .k = 16,
             .bias = GemmBias::shared,
             .activation = activation,
             .gate = gate});
    }
  }
}

TEST_P(GemmEpilogue, EachTypeOfOutAndBias) {
  for (const DType type : output_types()) {
    check({.n = 70,
           .k = 32,
           .out_type = type,
           .bias = GemmBias::shared,
           .activation = silu,
           .gate = first});
    check({.out_type = int8, .bias = GemmBias::shared, .bias_type = type, .out_block = computed});
  }
  for (const DType type : code_types()) {
    check({.m = 9,
           .n = 140,
           .k = 32,
           .out_type = type,
           .activation = Activation::gelu,
           .out_block = computed});
    if (type != int8) check({.k = 32, .out_type = type});
  }
}

// The smaller of these scales saturate.
TEST_P(GemmEpilogue, GivenScales) {
  for (const ScaleBlock block : {ScaleBlock{0, 0, true}, {0, 0}, {1, 0}, {1, 128}, {32, 32}}) {
    for (const DType type : {code_types().front(), int8}) {
      check({.m = 35,
             .n = 2 * 133,
             .k = 32,
             .batch = 2,
             .out_type = type,
             .activation = silu,
             .gate = interleaved,
             .out_block = block,
             .scales_given = true});
    }
  }
}

TEST_P(GemmEpilogue, RaggedEdgesInAnyLayout) {
  for (const GateLayout gate : {first, interleaved}) {
    for (const int columns : {1, 2, 3, 127, 128, 130, 645}) {
      const MatrixPlacement placement = columns % 2 == 0 ? unaligned : tight;
      check({.m = 1024 / columns + 1,
             .n = 2 * columns,
             .k = 19,
             .out_type = int8,
             .bias = GemmBias::shared,
             .activation = clamped_swiglu,
             .gate = gate,
             .out_block = computed,
             .has_column_major_scales = gate == first,
             .placement = placement,
             .out_placement = placement});
    }
  }
}

// With a gate first, the up rows begin inside a block of b's scales.
TEST_P(GemmEpilogue, GroupsAndSplitK) {
  const GemmCase usual{.m = 70,
                       .n = 2 * 136,
                       .k = 144,
                       .out_type = int8,
                       .bias = GemmBias::per_group,
                       .activation = silu,
                       .gate = first,
                       .out_block = computed};
  for (const char* mode : {"rowwise", "blockscale"}) {
    for (const auto change : std::initializer_list<void (*)(GemmCase&)>{
             [](GemmCase& one) { one.offsets = {2, 2, 37, 38, 66}; },
             [](GemmCase& one) { one.m = 35, one.counts = {33, 0, 2}; },
             [](GemmCase& one) { one.m = 4, one.k = 2576, one.batch = 2; },
             [](GemmCase& one) {
               one.m = 8, one.k = 1040, one.n = 2 * 131, one.gate = interleaved;
             },
             [](GemmCase& one) { one.k = 0; }}) {
      GemmCase problem = usual;
      change(problem);
      check(problem, mode);
    }
  }
}

TEST_P(GemmEpilogue, CodesAndScalesAreThoseOfQuantize) {
  GemmCase problem{.m = 5,
                   .n = 2 * 300,
                   .k = 32,
                   .bias = GemmBias::shared,
                   .activation = clamped_swiglu,
                   .gate = interleaved,
                   .values = GemmValues::normal};
  GemmInputs inputs = subject().inputs(problem);
  // A NaN must pass both clamps, and spoil only its own block.
  inputs.bias.set(2 * 128, std::nanf(""));
  inputs.bias.set(2 * 129 + 1, std::nanf(""));
  for (int column = 256; column < 300; ++column) inputs.bias.set(2 * column, -1e4);  // Zeros.
  const HostTensor real = subject().run(problem, inputs);
  ASSERT_TRUE(std::isnan(real.at({0, 128})) && std::isnan(real.at({0, 129})));
  ASSERT_EQ(real.at({0, 299}), 0);

  const reference::Blocking blocking{.block = {1, 128}};
  problem.out_block = computed;
  for (const DType type : code_types()) {
    problem.out_type = type;
    const GemmTensors tensors = subject().tensors(problem, inputs);
    subject().run(tensors.args());
    const HostTensor scales = reference::computed_scales(real, blocking, type, 0, false);
    EXPECT_TRUE(tensors.read_computed_scales() == scales) << type;
    EXPECT_TRUE(tensors.read() ==
                reference::quantized(real, blocking, scales, type, reference::Cast(type)))
        << type;
  }
}

TEST_P(GemmEpilogue, WorkspaceSizeIsEnoughForSmallerProblems) {
  const auto args = [](int m, int n, int k) {
    return subject().described({.m = m, .n = n, .k = k, .activation = silu, .gate = first});
  };
  for (const int most_rows : {3, 5000}) {
    const std::size_t enough = workspace_size(args(most_rows, 8192, 8192), context());
    for (const int m : {1, most_rows}) {
      for (const auto& [n, k] : {std::pair{8192, 8192}, {8192, 16}, {64, 8192}}) {
        EXPECT_LE(plan(args(m, n, k), context()).workspace_bytes, enough)
            << m << " " << n << " " << k;
      }
    }
  }
}

TEST_P(GemmEpilogue, BadOffsetsMarkOnlyOut) {
  if (device().kind != DeviceKind::gpu) skip("the CPU refuses them before any epilogue");
  const GemmCase problem{.offsets = {3, 7, 30}, .activation = silu, .gate = first};
  GemmTensors tensors = subject().tensors(problem, subject().inputs(problem));
  tensors.offsets = DeviceTensor(device(), reference::tensor_of({3, 50, 9}));
  const IndexErrorWord word(device());
  word.watching(subject()).run(tensors.args());
  EXPECT_EQ(word.read(), IndexError::group);
  const HostTensor out = tensors.read();
  for (std::int64_t at = 0; at < out.size(); ++at) ASSERT_TRUE(std::isnan(out.get(at))) << at;
}

TEST_P(GemmEpilogue, BadOffsetsMarkTheScalesOfInt8) {
  if (device().kind != DeviceKind::gpu) skip("the CPU refuses them before any epilogue");
  const GemmCase problem{
      .n = 200, .offsets = {3, 7, 30}, .out_type = DType::int8, .out_block = ScaleBlock{1, 128}};
  GemmTensors tensors = subject().tensors(problem, subject().inputs(problem));
  tensors.offsets = DeviceTensor(device(), reference::tensor_of({3, 50, 9}));
  subject().run(tensors.args());
  const HostTensor scales = tensors.read_computed_scales();
  ASSERT_EQ(scales.size(), 2 * problem.m);
  for (std::int64_t at = 0; at < scales.size(); ++at) ASSERT_TRUE(std::isnan(scales.get(at))) << at;
}

QK_TEST_EVERY_DEVICE(GemmEpilogue);

}  // namespace
}  // namespace quantkernels::test
