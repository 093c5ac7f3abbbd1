// Every groupwise instance in the build, pinned: on every value and scale type, and at the edges of
// its own tile.
#include <cmath>
#include <cstring>

#include "groupwise/harness.hpp"

namespace quantkernels::test {
namespace {

class GroupwiseInstance : public InstanceTest {
 protected:
  static bool is_quantize() { return instance().operation == "quantize"; }
  static DType real() { return instance().types.at(is_quantize() ? "input" : "output"); }
  static DType format() { return instance().types.at(is_quantize() ? "output" : "input"); }
  static bool takes_any_layout() {
    return instance().kernel == "groupwise_cpu" || instance().kernel == "groupwise_general";
  }

  static void check(const GroupwiseCase& problem) {
    const GroupwiseSubject subject{context(), real(), format()};
    EXPECT_EQ(is_quantize() ? subject.check_quantize(problem) : subject.check_dequantize(problem),
              1)
        << "the instance refuses " << problem;
  }
};

class GroupwiseQuantizeInstance : public GroupwiseInstance {
 protected:
  static std::int64_t group() { return takes_any_layout() ? 32 : instance().tile.at("elements"); }
  /// Such an instance takes no other size of group.
  static bool has_two_groups() { return !takes_any_layout() && instance().tile.at("groups") == 2; }
};

class GroupwiseDequantizeInstance : public GroupwiseInstance {};

/// Every `step`th value of the top 16 bits, in order. In fp32, each is also nudged either way.
HostTensor values_in_order(DType dtype, int step) {
  const int copies = dtype == DType::fp32 ? 3 : 1;
  HostTensor values(dtype, {copies * 0x10000 / step / 256, 256});
  for (std::uint32_t index = 0; index < values.size(); ++index) {
    const std::uint32_t top = index / copies * step;
    const std::uint32_t bits = dtype == DType::fp32 ? (top << 16U) + index % 3 - 1 : top;
    std::memcpy(&values.bytes()[index * size_of(dtype)], &bits, size_of(dtype));
  }
  return values;
}

TEST_P(GroupwiseQuantizeInstance, EveryValue) {
  const HostTensor data = values_in_order(real(), is_simulated(context().device) ? 4 : 1);
  check(
      {.block = {1, group()}, .scale_type = DType::e8m0, .given = Given::everything, .data = data});
  if (is_four_bit(format()) && !has_two_groups()) check({.data = data});
}

// From subnormal groups, whose scales must not become 0, to those that no scale can cover.
TEST_P(GroupwiseQuantizeInstance, EveryScaleTypeOverTheWholeRange) {
  const HostTensor ordered = values_in_order(real(), is_simulated(context().device) ? 16 : 1);
  HostTensor data = ordered;
  for (std::int64_t index = 0; index < data.size(); index += 3) data.set(index, -data.get(index));
  for (const DType type : scale_types) {
    if (type != DType::fp32 || is_four_bit(format())) {
      check({.block = {1, group()}, .scale_type = type, .data = data});
    }
    check({.block = {1, group()},
           .scale_type = type,
           .has_zero_points = true,
           .tensor_scale_shape = Dims{},
           .given = type == DType::e4m3 ? Given::nothing : Given::tensor_scale,
           .data = data});
  }
  check({.block = {1, group()}, .has_zero_points = true, .data = ordered});
  check({.block = {1, group()}, .has_zero_points = true, .data = data});
  check({.block = {1, group()}, .scale_type = DType::e8m0, .rounds_down = true, .data = data});
}

TEST_P(GroupwiseQuantizeInstance, TileEdges) {
  const std::int64_t run = takes_any_layout() ? 2 : has_two_groups() ? 32 : group();
  // Groups of a thread, of part of a wave, of a wave, of some waves and of the largest block.
  for (const std::int64_t runs : {1, 2, 3, 32, 64, 65, 513, 1024}) {
    const std::int64_t block = runs * run;
    check({.shape = {runs < 32 ? 131 : 2, (runs < 512 ? 2 * block : block) + run},
           .block = {1, has_two_groups() ? 16 : block},
           .has_zero_points = runs % 2 == 1,
           .has_faults = runs < 32,
           .seed = static_cast<std::uint64_t>(runs)});
  }
  if (!has_two_groups()) check({.shape = {3, 4128}, .block = {1, 0}, .has_zero_points = true});
  check({.shape = {5, 160},
         .block = {1, has_two_groups() ? 16 : 64},
         .has_zero_points = true,
         .given = Given::everything,
         .real_layout = {.is_tight = true},
         .codes_layout = {.is_tight = true},
         .scales_layout = {.is_tight = true},
         .has_faults = true});
  for (const Dims& each : {Dims{}, Dims{3}}) {
    check({.shape = {3, 67, 288},
           .block = {1, 1, group()},
           .scale_type = DType::e4m3,
           .tensor_scale_shape = each,
           .real_layout = {.strides = {296, 3 * 296, 1}},
           .scales_layout = {.strides = {1, 3, 3 * 67}},
           .has_faults = true});
  }
}

TEST_P(GroupwiseDequantizeInstance, EveryCodeAndScaleType) {
  for (const DType type : scale_types) {
    check({.shape = {2, 32, 128},
           .block = {1, 1, 8},
           .scale_type = type,
           .has_zero_points = true,
           .tensor_scale_shape = Dims{2}});
  }
  if (is_four_bit(format())) check({.shape = {256}});
}

TEST_P(GroupwiseDequantizeInstance, TileEdges) {
  for (const std::int64_t width : {8, 40, 72, 1032, 2048, 2056, 8200}) {
    check({.shape = {width < 100 ? 259 : 3, width}, .block = {1, width % 5 == 0 ? 0 : 32}});
  }
  check({.shape = {3, 131, 136},
         .block = {2, 128, 128},
         .scale_type = DType::e8m0,
         .has_zero_points = true,
         .real_layout = {.is_tight = true},
         .codes_layout = {.is_tight = true},
         .scales_layout = {.is_tight = true}});
  if (!takes_any_layout()) return;
  check({.shape = {7, 34}, .block = {2, 5}, .real_layout = {.strides = {70, 2}}});
  check({.shape = {3, 2100}, .block = {0, 1}});
  check({.shape = {2, 2100}, .block = {1, 1025}});
}

std::vector<Instance> groupwise_instances(std::string_view operation) {
  std::vector<Instance> instances = instances_of(operation);
  std::erase_if(instances, [](const Instance& one) { return !is_groupwise(one); });
  return instances;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GroupwiseQuantizeInstance);
INSTANTIATE_TEST_SUITE_P(, GroupwiseQuantizeInstance,
                         testing::ValuesIn(groupwise_instances("quantize")),
                         testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GroupwiseDequantizeInstance);
INSTANTIATE_TEST_SUITE_P(, GroupwiseDequantizeInstance,
                         testing::ValuesIn(groupwise_instances("dequantize")),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
