// Bad GEMM calls are refused in words that name the argument, and write nothing.
#include <initializer_list>
#include <string_view>

#include "gemm/harness.hpp"

namespace quantkernels::test {
namespace {

using enum DType;
constexpr Status invalid = Status::invalid;
constexpr Status unsupported = Status::unsupported;

/// Arguments are judged before an instance is looked for, so most of these hold in any build.
class GemmRefusals : public testing::Test {
 protected:
  Tensor in(DType dtype, const Dims& shape) const { return {inputs.view().data(), dtype, shape}; }
  Tensor out(DType dtype, const Dims& shape) const { return {outputs.view().data(), dtype, shape}; }
  static Tensor strided(const Tensor& tensor, const Dims& strides) {
    return {tensor.data(), tensor.dtype(), tensor.shape(), strides};
  }
  Operand scaled(DType dtype, const Dims& shape, const Dims& block) const {
    return {in(dtype, shape), in(fp32, scales_shape(shape, block)), block};
  }

  void expect_refused(const GemmArgs& args, Status status,
                      std::initializer_list<std::string> fragments) const {
    try {
      gemm(args);
      ADD_FAILURE() << "not refused: " << *fragments.begin();
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), status) << error.what();
      EXPECT_TRUE(std::string_view(error.what()).starts_with("gemm: ")) << error.what();
      for (const std::string& fragment : fragments) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, fragment, error.what());
      }
    }
    EXPECT_TRUE(outputs.is_unchanged());
  }

  DeviceTensor inputs{Device::cpu(), int8, {1 << 16}};
  DeviceTensor outputs{Device::cpu(), int8, {1 << 12}};
  Tensor a = in(e4m3, {4, 256});
  Tensor b = in(e4m3, {8, 256});
  Tensor c = out(fp32, {4, 8});
  Tensor a_stack = in(e4m3, {3, 4, 256});
  Tensor b_stack = in(e4m3, {3, 8, 256});
  Tensor c_stack = out(fp32, {3, 4, 8});
};

TEST_F(GemmRefusals, Shapes) {
  expect_refused({{}, b, c}, invalid, {"a is missing"});
  expect_refused({a, {}, c}, invalid, {"b is missing"});
  expect_refused({a, b}, invalid, {"out is missing"});
  expect_refused({in(e4m3, {256}), b, c}, invalid, {"a has shape [256]", "[M, K] or [G, M, K]"});
  expect_refused({a, in(e4m3, {1, 1, 8, 256}), c}, invalid, {"b has shape", "[G, N, K]"});
  expect_refused({in(e4m3, {4, 96}), in(e4m3, {8, 112}), c}, invalid, {"K = 96", "K = 112"});
  expect_refused({a, b, out(fp32, {8, 4})}, invalid, {"out has shape [8, 4]", "needs [4, 8]"});
  expect_refused({a_stack, b, c}, invalid, {"out has shape [4, 8]", "needs [3, 4, 8]"});
  expect_refused({in(e4m3, {(1 << 30) + 1, 256}), b, c}, unsupported, {"longer than 1073741824"});
  expect_refused({in(int8, {4, 1 << 17}), in(int8, {8, 1 << 17}), c}, unsupported,
                 {"K is 131072", "split K"});
}

TEST_F(GemmRefusals, Strides) {
  expect_refused({strided(a, {1, 4}), b, c}, unsupported, {"a has strides [1, 4]", "contiguous"});
  expect_refused({in(fp32, {4, 256}), strided(in(fp32, {8, 256}), {512, 2}), c}, unsupported,
                 {"b has strides [512, 2]"});
  expect_refused({a, b, strided(c, {1, 4})}, unsupported, {"out has strides [1, 4]"});
}

TEST_F(GemmRefusals, FourBitLayouts) {
  const Tensor x = in(bf16, {4, 256});
  const Tensor w = in(int4, {8, 256});
  expect_refused({in(bf16, {4, 255}), in(int4, {8, 255}), c}, invalid, {"b [8, 255]", "even"});
  expect_refused({x, strided(w, {257, 1}), c}, invalid, {"strides [257, 1]", "on a byte"});
  expect_refused({x, strided(w, {2, 16}), c}, unsupported, {"b has strides [2, 16]"});
  expect_refused({in(int4, {4, 256}), w, c}, unsupported, {"a is int4 and b is int4"});
  expect_refused({in(fp32, {4, 256}), w, c}, unsupported, {"a is fp32 and b is int4"});
  expect_refused({x, w, out(int4, {4, 8})}, unsupported, {"out is int4"});
  expect_refused({x, scaled(int4, {8, 256}, {1, 8}), c}, unsupported, {"b.block is [1, 8]"});
  expect_refused({x, scaled(e4m3, {8, 256}, {1, 16}), c}, unsupported, {"b.block is [1, 16]"});
  // b's last byte is out's first. Overlaps are checked after the build's types.
  if (!is_enabled(bf16) || !is_enabled(int4)) return;
  const auto* last = static_cast<const char*>(c.data()) - (8 * 256 / 2 - 1);
  expect_refused({x, Tensor(last, int4, {8, 256}), c}, invalid, {"overlaps"});
}

TEST_F(GemmRefusals, ZeroPointsTensorScalesAndOrders) {
  const Tensor x = in(bf16, {4, 256});
  const auto extended = [&](DType dtype, const Tensor& zero_points, const Tensor& tensor_scale) {
    Operand operand = scaled(dtype, {8, 256}, {1, 128});
    operand.extension = {zero_points, tensor_scale};
    return operand;
  };
  const Tensor points = in(int8, {8, 2});
  expect_refused({x, extended(e2m1, points, {}), c}, unsupported, {"b.zero_points", "b is e2m1"});
  expect_refused({x, extended(int4, in(int8, {8, 1}), {}), c}, invalid, {"needs [8, 2]"});
  expect_refused({x, extended(int4, in(fp32, {8, 2}), {}), c}, unsupported, {"use int8"});
  expect_refused({x, extended(e2m1, {}, in(fp32, {8})), c}, invalid, {"b.tensor_scale has shape"});
  expect_refused({x, extended(e2m1, {}, in(bf16, {})), c}, unsupported, {"use fp32"});
  expect_refused({in(int8, {4, 256}), extended(int8, points, {}), c}, unsupported,
                 {"wider than b"});
  expect_refused({extended(int8, points, {}), in(int4, {8, 256}), out(fp32, {8, 8})}, unsupported,
                 {"a.zero_points is given"});
  expect_refused({x, {.values = in(int4, {8, 256}), .extension = {points, {}}}, c}, invalid,
                 {"b.scales is missing"});

  const Tensor w = in(int4, {8, 256});
  const auto ordered = [&](const Tensor& left, const Tensor& right, const Tensor& order) {
    return GemmArgs{.a = left, .b = right, .out = c, .k_order = order};
  };
  expect_refused(ordered(a, w, in(int32, {256})), unsupported, {"k_order", "16-bit a"});
  expect_refused(ordered(x, in(bf16, {8, 256}), in(int32, {256})), unsupported, {"narrower b"});
  expect_refused(ordered(x, w, in(int32, {128})), invalid, {"k_order has shape [128]"});
  expect_refused(ordered(x, w, in(int32, {2, 256})), invalid, {"needs [1, 256]"});
  expect_refused(ordered(x, w, in(fp32, {256})), unsupported, {"k_order is fp32"});
}

TEST_F(GemmRefusals, Types) {
  for (const auto& [left, right] : {std::pair{e4m3, int8},
                                    {e4m3, e4m3fnuz},
                                    {fp16, bf16},
                                    {e4m3, bf16},
                                    {bf16, e5m2},
                                    {fp32, int8},
                                    {hif8, hif8},
                                    {int32, int32}}) {
    expect_refused(
        {in(left, {4, 256}), in(right, {8, 256}), c}, unsupported,
        {"a is " + std::string(to_string(left)), "b is " + std::string(to_string(right))});
  }
  expect_refused({a, b, out(hif8, {4, 8})}, unsupported, {"out is hif8", "fp32, fp16, bf16"});
  expect_refused({in(fp64, {4, 256}), in(fp64, {8, 256}), c}, unsupported, {"out is fp32", "fp64"});
  expect_refused({scaled(int8, {4, 256}, {1, 0}), in(int8, {8, 256}), out(int32, {4, 8})},
                 unsupported, {"out is int32"});
  for (const DType type : {fp16, bf16}) {
    if (is_enabled(type)) continue;
    expect_refused({a, b, out(type, {4, 8})}, Status::not_built, {"out is", "DTYPES"});
  }
}

TEST_F(GemmRefusals, Scales) {
  expect_refused({scaled(e4m3, {4, 256}, {1, 16}), b, c}, unsupported,
                 {"a.block is [1, 16]", "32, 64 or 128"});
  expect_refused({scaled(e4m3, {4, 256}, {1, 1}), b, c}, unsupported, {"a.block is [1, 1]"});
  expect_refused({a, {b, in(fp64, {1, 1}), {0, 0}}, c}, unsupported,
                 {"b.scales is fp64", "fp32, fp16, bf16"});
  expect_refused({a, scaled(e4m3, {8, 256}, {2, 0}), c}, unsupported, {"b.block is [2, 0]"});
  expect_refused({a_stack, scaled(e4m3, {3, 8, 256}, {2, 0, 0}), c_stack}, unsupported,
                 {"b.block is [2, 0, 0]", "along G"});
  expect_refused({{a, in(fp32, {4, 1}), {1, 128}}, b, c}, invalid,
                 {"a.scales has shape [4, 1]", "[4, 2]"});
  expect_refused({scaled(bf16, {4, 256}, {1, 0}), b, c}, unsupported, {"a is bf16 with scales"});
  expect_refused({a, b, {c, in(fp32, {1, 1}), {0, 0}}}, unsupported, {"out is fp32 with scales"});
}

TEST_F(GemmRefusals, Activations) {
  constexpr Activation silu = Activation::silu;
  constexpr GateLayout first = GateLayout::first;
  const Tensor half = out(fp32, {4, 4});
  expect_refused({.a = a, .b = b, .out = c, .activation = Activation{5}}, invalid,
                 {"activation is 5"});
  expect_refused({.a = a, .b = b, .out = c, .gate = GateLayout{3}}, invalid, {"gate is 3"});
  expect_refused({.a = a, .b = b, .out = half, .gate = first}, invalid, {"activation is none"});
  expect_refused({.a = a, .b = b, .out = c, .activation = Activation::clamped_swiglu}, invalid,
                 {"gate is none"});
  expect_refused({.a = a, .b = in(e4m3, {9, 256}), .out = half, .activation = silu, .gate = first},
                 invalid, {"b [9, 256] has an odd N"});
  expect_refused({.a = a, .b = b, .out = c, .activation = silu, .gate = first}, invalid,
                 {"with a gate needs [4, 4]"});
  expect_refused(
      {.a = a, .b = b, .out = half, .bias = in(fp32, {4}), .activation = silu, .gate = first},
      invalid, {"bias has shape [4]", "[8]"});
  expect_refused({.a = a, .b = b, .out = c, .accumulate = true, .activation = silu}, unsupported,
                 {"accumulate is set, but so is activation"});
  expect_refused({.a = in(int8, {4, 256}),
                  .b = in(int8, {8, 256}),
                  .out = out(int32, {4, 8}),
                  .activation = silu},
                 unsupported, {"activation is set, but out is int32"});
}

TEST_F(GemmRefusals, QuantizedOut) {
  skip_if_left_out(plan(GemmArgs{a, b, c}), {e4m3});
  const Tensor codes = out(e4m3, {4, 8});
  expect_refused({a, b, {codes, in(fp32, {4, 1}), {1, 0}}}, unsupported,
                 {"out.block is [1, 0]", "1 x 128"});
  expect_refused({a, b, {codes, in(bf16, {4, 1}), {1, 128}}}, unsupported, {"out.scales is bf16"});
  expect_refused({a, b, {codes, in(fp32, {4, 1}), {1, 128}}}, invalid, {"out.scales", "overlaps"});
  expect_refused({.a = a, .b = b, .out = codes, .scales_given = true}, invalid,
                 {"scales_given", "out.scales is missing"});
  expect_refused({.a = a, .b = b, .out = codes, .accumulate = true}, unsupported,
                 {"out has 8 bits"});
  expect_refused({a, b, codes, in(e4m3, {8})}, unsupported, {"bias is e4m3", "fp32, fp16, bf16"});
  if (is_enabled(int8)) expect_refused({a, b, out(int8, {4, 8})}, invalid, {"int8 with no scale"});
}

TEST_F(GemmRefusals, Bias) {
  expect_refused({a, b, c, in(fp32, {4})}, invalid, {"bias has shape [4]", "[8]"});
  expect_refused({a_stack, b, c_stack, in(fp32, {4, 8})}, invalid,
                 {"bias has shape [4, 8]", "[3, 8]"});
  expect_refused({a, b, c, in(bf16, {8})}, unsupported, {"bias is bf16", "fp32"});
}

TEST_F(GemmRefusals, Groups) {
  const Tensor offsets = in(int32, {4});
  const Tensor counts = in(int32, {3});
  expect_refused({a, b_stack, c}, invalid, {"holds 3 matrices", "group_offsets"});
  expect_refused({in(e4m3, {2, 4, 256}), b_stack, c}, invalid, {"holds 3 matrices", "[2, 4, 256]"});
  expect_refused({a, b, c, {}, offsets}, invalid, {"b has shape [8, 256]", "group_offsets"});
  expect_refused({a_stack, b_stack, c, {}, offsets}, invalid, {"a has shape", "group_offsets"});
  expect_refused({a, b_stack, c, {}, counts}, invalid, {"group_offsets has shape [3]", "[4]"});
  expect_refused({a, b_stack, c, {}, in(fp32, {4})}, unsupported,
                 {"group_offsets is fp32", "int32, int64"});
  expect_refused({a, b_stack, c, {}, strided(offsets, {2})}, unsupported,
                 {"group_offsets has strides"});
  expect_refused({a, b, c, {}, {}, counts}, invalid, {"a has shape [4, 256]", "row_counts"});
  expect_refused({a_stack, b, c_stack, {}, {}, offsets}, invalid,
                 {"row_counts has shape [4]", "[3]"});
  expect_refused({a, b_stack, c, {}, offsets, counts}, invalid, {"group_offsets and row_counts"});
}

TEST_F(GemmRefusals, GroupsAlongK) {
  const Tensor offsets = in(int32, {4});
  const auto along_k = [&](GemmArgs args) {
    args.k_offsets = offsets;
    return args;
  };
  expect_refused(along_k({a, b, c}), invalid, {"out has shape [4, 8]", "k_offsets"});
  expect_refused(along_k({a_stack, b, c_stack}), invalid, {"a has shape", "k_offsets"});
  expect_refused(along_k({a, b_stack, c_stack}), invalid, {"b has shape", "k_offsets"});
  expect_refused(along_k({a, b, c_stack, {}, offsets}), invalid, {"k_offsets and group_offsets"});
  expect_refused(along_k({in(bf16, {4, 256}), b, c_stack}), unsupported, {"of one width"});
  expect_refused({.a = a, .b = b, .out = c_stack, .k_offsets = in(int32, {3})}, invalid,
                 {"k_offsets has shape [3]", "[4]"});
}

TEST_F(GemmRefusals, Memory) {
  skip_if_left_out(plan(GemmArgs{a, b, c}), {e4m3});
  expect_refused({Tensor(nullptr, e4m3, {4, 256}), b, c}, invalid, {"a [4, 256] has null data"});
  expect_refused({out(e4m3, {4, 256}), b, c}, invalid, {"out [4, 8]", "overlaps a"});
  expect_refused({a, b, c, out(fp32, {8})}, invalid, {"overlaps bias"});
  expect_refused({a, b, strided(c, {4, 1})}, invalid, {"out [4, 8] has strides [4, 1]", "overlap"});
}

}  // namespace
}  // namespace quantkernels::test
