// quantize with a Hadamard rotation, bit for bit on every instance that has one.
#include <array>
#include <cmath>
#include <set>
#include <tuple>

#include "quantize/harness.hpp"
#include "reference/random.hpp"
#include "reference/trial.hpp"

namespace quantkernels::test {
namespace {

constexpr std::array<std::int64_t, 3> orders{32, 64, 128};

TEST(RotationReference, ItsFp32StepsAreTheFloat64Matrix) {
  for (const std::int64_t order : orders) {
    const HostTensor x = varied_tensor(DType::fp32, {40, order}, order);
    const HostTensor rotated = reference::defined_rotation(x, order);
    for (std::int64_t row = 0; row < 40; ++row) {
      const reference::Row want = reference::hadamard_rotated(reference::row_of(x, row));
      const reference::Row got = reference::row_of(rotated, row);
      double error = 0;
      double size = 0;
      for (std::size_t column = 0; column < want.size(); ++column) {
        error = std::hypot(error, got[column] - want[column]);
        size = std::hypot(size, want[column]);
      }
      // Each of at most seven stages rounds once, and so do the gain and its product.
      EXPECT_LE(error, 9 * 0x1p-24 * size) << order << ", row " << row;
    }
  }
}

class RotatedQuantizeInstance : public InstanceTest {
 protected:
  static bool is_gated() { return instance().kernel == "gated_rotated"; }

  /// The instance must take the problem, unless it is tuned and the problem is not `is_usual`.
  static void check(QuantizeCase problem, bool is_usual = true) {
    if (is_gated() && problem.activation == Activation::none) {
      problem.activation = Activation::silu;
      problem.has_up = true;
    }
    const QuantizeSubject subject{context(), instance().types.at("input"),
                                  instance().types.at("output")};
    const int ran = subject.check_quantize(problem);
    if (!is_usual && instance().kernel.ends_with("rotated")) return;
    EXPECT_EQ(ran, 1) << "the instance refuses " << problem;
  }
};

TEST_P(RotatedQuantizeInstance, EveryOrder) {
  for (const std::int64_t order : orders) {
    check({.shape = {9, 5 * order},
           .block = {1, 128},
           .is_hybrid = order == 64,
           .nan_to_zero = order == 32,
           .hadamard = order,
           .has_faults = true});
    check({.shape = {7, 3 * order}, .block = {1, 0}, .hadamard = order});
  }
}

// Zeros have signs in FP8, and the largest values overflow between the stages.
TEST_P(RotatedQuantizeInstance, ZerosAndExtremes) {
  const DType real = instance().types.at("input");
  const float largest = real == DType::fp16 ? 6e4F : 3e38F;
  reference::Random random(5);
  std::vector<float> values;
  for (const float size : {0.0F, 1.0F, 1e-7F, 1e-39F, largest}) {
    for (int index = 0; index < 256; ++index) values.push_back(random.coin() ? size : -size);
  }
  values.resize(values.size() + 256, -0.0F);
  const HostTensor data = reference::tensor_of(real, {6, 256}, values);
  check({.shape = data.shape(), .block = {1, 128}, .hadamard = 128, .data = data});
  check({.shape = data.shape(), .hadamard = 32, .data = data});
}

std::vector<Instance> rotating_instances() {
  std::vector<Instance> instances = instances_of("quantize");
  std::erase_if(instances, [](const Instance& one) {
    return one.kernel != "cpu" && one.kernel != "general" && !one.kernel.ends_with("rotated");
  });
  return instances;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RotatedQuantizeInstance);
INSTANTIATE_TEST_SUITE_P(, RotatedQuantizeInstance, testing::ValuesIn(rotating_instances()),
                         testing::PrintToStringParamName());

/// What does not depend on the output's type runs on one instance of each kernel and input type.
class RotatedQuantizeKernel : public RotatedQuantizeInstance {};

TEST_P(RotatedQuantizeKernel, RowsAroundEachGroupOfThreads) {
  for (const std::int64_t width : {32, 256, 768, 1024, 1056, 2880, 16384, 16416, 32768, 32800}) {
    check({.shape = {width < 4096 ? 19 : 2, width}, .block = {1, 0}, .hadamard = 32});
  }
  check({.shape = {3, 7168}, .block = {1, 0}, .pow2 = true, .max_value = 7, .hadamard = 128});
}

TEST_P(RotatedQuantizeKernel, EveryKindOfBlock) {
  std::size_t turn = 0;
  for (const Dims& block : {Dims{}, Dims{0, 0}, Dims{1, 32}, Dims{1, 64}, Dims{1, 192}, Dims{4, 64},
                            Dims{16, 0}, Dims{0, 128}, Dims{0, 1}, Dims{3, 7}, Dims{1, 100}}) {
    for (const std::int64_t rows : {32, 19}) {
      const std::int64_t order = orders[++turn % 3];
      check({.shape = {rows, 384},
             .block = block,
             .scales_given = block.size() > 0 && turn % 4 == 0,
             .hadamard = order},
            block.size() == 0 || block[1] % order == 0);
    }
  }
  check({.shape = {2, 256, 192}, .block = {1, 128, 128}, .hadamard = 64, .has_faults = true});
  check({.shape = {131, 256}, .block = {128, 128}, .hadamard = 128});
  check({.shape = {2, 8320}, .block = {1, 4200}, .hadamard = 128}, false);
  check({.shape = {3, 8320}, .block = {0, 100}, .hadamard = 128}, false);
}

TEST_P(RotatedQuantizeKernel, FollowsTheActivation) {
  for (const Activation activation : {Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
    for (const Dims& block : {Dims{1, 0}, Dims{8, 128}, Dims{1, 24}}) {
      check({.shape = {16, 320},
             .block = block,
             .activation = activation,
             .has_up = activation != Activation::gelu,
             .hadamard = 64,
             .real_layout = {.strides = {640, 1}}},
            is_gated() && block[1] != 24);
    }
  }
}

TEST_P(RotatedQuantizeKernel, IsAlongTheLastAxisWhateverTheStrides) {
  for (const Dims& strides : {Dims{1, 64}, Dims{131, 2}, Dims{72, 1}}) {
    const Layout layout{.strides = strides};
    const bool is_usual = strides[1] == 1;
    check({.shape = {64, 64}, .block = {1, 0}, .hadamard = 32, .real_layout = layout}, is_usual);
    check({.shape = {64, 64}, .block = {0, 0}, .hadamard = 64, .codes_layout = layout}, is_usual);
  }
  check(
      {.shape = {5, 256}, .block = {1, 128}, .hadamard = 64, .scales_layout = {.strides = {1, 5}}});
  check({.shape = {5, 96}, .block = {1, 0}, .hadamard = 32, .real_layout = {.offset = 1}}, false);
  check({.shape = {160}, .block = {0}, .hadamard = 32});
}

TEST_P(RotatedQuantizeKernel, TheTransposedCopyHoldsTheSameValues) {
  if (instance().kernel.ends_with("rotated")) skip("the instance writes no transposed copy");
  check({.shape = {136, 256}, .block = {1, 128}, .hadamard = 128, .transposed = Dims{1, 128}});
  check({.shape = {2, 37, 96}, .block = {1, 0, 0}, .hadamard = 32, .transposed = Dims{}});
  check({.shape = {33, 192}, .block = {1, 48}, .hadamard = 64, .transposed = Dims{5, 0}});
}

TEST_P(RotatedQuantizeKernel, VarlenBatches) {
  for (const std::int64_t tokens : {0, 1, 4}) {
    check({.shape = {14, 3, 128},
           .block = {tokens, 1, 0},
           .hadamard = 64,
           .cu_seqlens = {1, 6, 6, 13}},
          tokens == 1);
  }
}

TEST_P(RotatedQuantizeKernel, EmptyTensors) {
  check({.shape = {0, 64}, .block = {0, 0}, .hadamard = 64});
  check({.shape = {3, 0}, .block = {1, 0}, .hadamard = 128}, false);
}

TEST_P(RotatedQuantizeKernel, RandomProblems) {
  reference::Random random(11);
  for (int trial = 0; trial < 20; ++trial) {
    const std::int64_t order = orders[random.between(0, 2)];
    const std::int64_t columns = random.among({0, 1, 32, 40, 128, 256});
    check({.shape = {random.between(1, 3), 2 * random.between(1, 6), order * random.between(1, 9)},
           .block = {random.between(0, 1), random.between(0, 2), columns},
           .scales_given = random.between(0, 3) == 0,
           .hadamard = order,
           .has_faults = random.between(0, 3) == 0,
           .seed = random.bits()},
          columns % order == 0);
  }
}

std::vector<Instance> one_of_each_kernel() {
  std::vector<Instance> instances;
  std::set<std::tuple<std::string, std::string, DType>> seen;
  for (const Instance& one : rotating_instances()) {
    if (seen.emplace(one.target, one.kernel, one.types.at("input")).second)
      instances.push_back(one);
  }
  return instances;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RotatedQuantizeKernel);
INSTANTIATE_TEST_SUITE_P(, RotatedQuantizeKernel, testing::ValuesIn(one_of_each_kernel()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
