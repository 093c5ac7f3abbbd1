// Every quantisation instance in the build, pinned: on every 16-bit value or code, and at the edges
// of its own tile.
#include <cstring>

#include "quantize/harness.hpp"
#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

/// All of a 16-bit type. For fp32: every bf16, and either side of the ties among them, and random
/// low bits.
HostTensor every_value(DType dtype) {
  HostTensor values(dtype, {dtype == DType::fp32 ? 512 : 256, 256});
  reference::Random random(7);
  for (std::uint32_t index = 0; index < values.size(); ++index) {
    const std::uint32_t nudge =
        index % 8 == 0 ? (random.coin() ? 1U : ~0U) : random.bits() % 0x10000;
    const std::uint32_t bits =
        dtype != DType::fp32 ? index : (index << 16U) + (index < 0x10000 ? 0 : nudge);
    std::memcpy(&values.bytes()[index * size_of(dtype)], &bits, size_of(dtype));
  }
  return values;
}

class CastInstance : public InstanceTest {
 protected:
  static std::int64_t tile(const char* field) { return instance().tile.at(field); }
  static bool is(std::string_view kernel) { return instance().kernel == kernel; }
  static bool is_gated() { return is("gated") || is("gated_tiles"); }

  static QuantizeSubject subject() {
    const DType input = instance().types.at("input");
    const DType output = instance().types.at("output");
    return size_of(output) == 1 ? QuantizeSubject{context(), input, output}
                                : QuantizeSubject{context(), output, input};
  }

  static void check(QuantizeCase problem) {
    if (is_gated() && problem.activation == Activation::none) {
      problem.activation = Activation::silu;
      problem.has_up = true;
    }
    const std::string& operation = instance().operation;
    const int ran = operation == "quantize"    ? subject().check_quantize(problem)
                    : operation == "quant_max" ? subject().check_quant_max(problem)
                                               : subject().check_dequantize(problem);
    EXPECT_EQ(ran, 1) << "the instance refuses " << problem;
  }

  static void check_every_value(QuantizeCase problem) {
    problem.data = every_value(subject().real);
    problem.shape = problem.data.shape();
    check(problem);
    // One variation for each format that has one, to keep this quick.
    if (subject().format == DType::int8) return;
    problem.nan_to_zero = true;
    problem.is_hybrid = subject().format == DType::hif8;
    check(problem);
  }

  /// Around one thread's, one wave's, one block's and the largest span.
  static std::vector<std::int64_t> span_edges() {
    const std::int64_t elements = tile("elements");
    return {8,
            elements + 8,
            32 * elements,
            64 * elements + 8,
            tile("threads") * elements + 8,
            1024 * elements,
            1024 * elements + 8};
  }
};

class QuantizeInstance : public CastInstance {};
class QuantMaxInstance : public CastInstance {};
class DequantizeInstance : public CastInstance {};

TEST_P(QuantizeInstance, EveryValue) {
  if (!is_gated()) return check_every_value({});
  for (const Activation activation : {Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
    const HostTensor data = every_value(subject().real);
    const Dims block{1, is("gated") ? 8 : 32};
    check({.shape = data.shape(), .block = block, .activation = activation, .data = data});
  }
}

TEST_P(QuantizeInstance, TileEdges) {
  if (is("spans") || is("gated")) {
    for (const std::int64_t width : span_edges()) {
      check({.shape = {width < 4096 ? 9 : 2, width}, .block = {1, 0}});
    }
    check({.shape = {67, 392}, .block = {1, 128}, .is_hybrid = true, .has_faults = true});
    check({.shape = {5, 4104}, .block = {1, 0}, .scales_given = true});
    check({.shape = {9, 264}, .block = {1, 128}, .cu_seqlens = {1, 4, 4, 8}});
    if (is("gated")) return;
    check({.shape = {9, 301}, .block = {1, 128}, .is_hybrid = true, .has_faults = true});
    check({.shape = {3, 1024 * tile("elements") - 1}, .block = {1, 0}});
  } else if (is("tiles") || is("gated_tiles")) {
    const std::int64_t rows = tile("rows");
    check({.shape = {2 * rows + 1, rows + 8}, .block = {rows, rows}, .has_faults = true});
    check(
        {.shape = {2, rows - 1, 2, tile("columns")}, .block = {1, rows, 1, 0}, .is_hybrid = true});
    check({.shape = {rows + 9, rows + 8}, .block = {0, 1}});
    check({.shape = {rows + 8, rows + 8}, .block = {1, rows}, .transposed = Dims{1, rows}});
    check({.shape = {rows + 3, 24}, .block = {1, 0}, .transposed = Dims{1, 0}});
  } else {
    check({.shape = {5, 301}, .block = {1, 128}, .has_faults = true, .seed = 3});
    check({.shape = {37, 41}, .block = {0, 1}, .real_layout = {.strides = {83, 2}}});
    for (const Activation activation :
         {Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
      check({.shape = {33, 67}, .block = {1, 3}, .activation = activation, .has_up = true});
    }
  }
}

TEST_P(QuantMaxInstance, EveryValue) { check_every_value({.multiplier = 1}); }

TEST_P(QuantMaxInstance, TileEdges) {
  if (is("spans")) {
    for (const std::int64_t width : span_edges()) check({.shape = {width}, .seed = 2});
    check({.shape = {tile("threads") * tile("elements") + 3}});
    check({.shape = {67, 40}, .has_narrow_amax = true, .real_layout = {.strides = {48, 1}}});
  } else if (is("tiles")) {
    check({.shape = {tile("rows") + 8, tile("columns") + 8}, .transposed = Dims{}});
    check({.shape = {2, tile("rows") - 1, 8}, .transposed = Dims{}, .has_narrow_amax = true});
  } else {
    check({.shape = {4099}, .has_narrow_amax = true, .seed = 2});
  }
}

TEST_P(DequantizeInstance, EveryCode) {
  HostTensor codes(subject().format, {256});
  for (int code = 0; code < 256; ++code) codes.bytes()[code] = static_cast<std::byte>(code);
  check({.shape = {256}, .data = codes});
  check({.shape = {256}, .block = {8}, .data = codes});
}

TEST_P(DequantizeInstance, TileEdges) {
  check({.shape = {2, 8200}, .block = {1, 0}});
  check({.shape = {131, 136}, .block = {128, 128}});
  check({.shape = {9, 72}, .block = {0, 1}});
  if (!is("vectors"))
    check({.shape = {7, 33}, .block = {2, 5}, .real_layout = {.strides = {70, 2}}});
}

/// rotation_test.cpp and tests/groupwise have the others.
std::vector<Instance> plain_instances(std::string_view operation) {
  std::vector<Instance> instances = instances_of(operation);
  std::erase_if(instances, [](const Instance& one) {
    return one.kernel.ends_with("rotated") || is_groupwise(one);
  });
  return instances;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(QuantizeInstance);
INSTANTIATE_TEST_SUITE_P(, QuantizeInstance, testing::ValuesIn(plain_instances("quantize")),
                         testing::PrintToStringParamName());
QK_TEST_EVERY_INSTANCE(QuantMaxInstance, "quant_max");
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(DequantizeInstance);
INSTANTIATE_TEST_SUITE_P(, DequantizeInstance, testing::ValuesIn(plain_instances("dequantize")),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
