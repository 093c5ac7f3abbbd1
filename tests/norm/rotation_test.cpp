// The norms with a Hadamard rotation, on every instance that has one, pinned.
#include <array>

#include "norm/harness.hpp"

namespace quantkernels::test {
namespace {

constexpr std::array<std::int64_t, 3> orders{32, 64, 128};

class RotatedNormInstance : public InstanceTest {
 protected:
  static NormSubject subject() { return {context(), instance().types.at("input"), false}; }

  /// The widest row that stays in registers, or else one of several chunks.
  static std::int64_t wide_row() {
    return instance().kernel == "rotated_vectors" ? instance().tile.at("wg_tile_n") : 16384 + 128;
  }

  static std::optional<NamedTensors> check(NormCase of, std::int64_t order,
                                           const NormPlacement& placement = {}) {
    if (of.format == DType::none || !is_enabled(of.format)) {
      of.format = is_enabled(DType::int8) ? DType::int8 : DType::e4m3;
    }
    if (!is_enabled(of.format)) skip("DTYPES has no 8-bit type that a norm writes");
    if (of.format == DType::int8 && of.block.size() == 0) of.block = row_block(of.shape);
    of.hadamard = order;
    auto outputs = subject().check(of, placement);
    EXPECT_TRUE(outputs) << "the instance refuses " << of.describe();
    return outputs;
  }
};

TEST_P(RotatedNormInstance, TileEdges) {
  for (const std::int64_t order : orders) {
    for (const std::int64_t width : {order, 512 - order, 1024 + order}) {
      check(fused_case({5, width}), order, {.is_tight = true});
      check(full_case({2, width}), order, {.padding = 16});
    }
  }
  check(usual_case({2, wide_row()}), 128, {.is_tight = true});
  check(full_case({2, wide_row() - 32}), 32, {.is_tight = true});
}

TEST_P(RotatedNormInstance, ManyRows) { check(full_case({301, 192}), 64); }

TEST_P(RotatedNormInstance, TheSumMayReplaceTheResidual) {
  const NormCase of = fused_case({3, 1152});
  EXPECT_TRUE(check(of, 128, {.in_place = {{"sum", "residual"}}}) == check(of, 128));
}

TEST_P(RotatedNormInstance, UnalignedRows) {
  if (instance().kernel == "rotated_vectors") skip("the instance needs aligned rows");
  check(full_case({2, 3, 160}), 32, {.offset = 1, .padding = 3, .reverses_axes = true});
}

TEST_P(RotatedNormInstance, RandomOptions) {
  reference::Random random(wide_row() + size_of(subject().type));
  for (int trial = 0; trial < 12; ++trial) {
    const std::int64_t order = orders[trial % 3];
    check(random_case({random.between(1, 5), order * random.between(1, 12)}, random), order);
  }
}

std::vector<Instance> rotating_instances() {
  std::vector<Instance> instances = instances_of("norm");
  std::erase_if(instances, [](const Instance& one) {
    return one.types.at("input") == DType::fp64 ||
           (one.kernel != "cpu" && !one.kernel.starts_with("rotated"));
  });
  return instances;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RotatedNormInstance);
INSTANTIATE_TEST_SUITE_P(, RotatedNormInstance, testing::ValuesIn(rotating_instances()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
