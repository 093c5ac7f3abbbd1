// quantize_heads, on every instance in the build.
#include "reference/quantize_heads.hpp"

#include <array>
#include <cmath>

#include "reference/random.hpp"
#include "support/index_error.hpp"
#include "support/trials.hpp"

namespace quantkernels::test {
namespace {

using reference::HeadsCase;
using reference::HeadsTrial;

const std::vector<Dims>& blocks() {
  static const std::vector<Dims> all{{0, 0, 0, 0}, {0, 0, 1, 0},   {1, 0, 0, 0},
                                     {1, 0, 1, 0}, {1, 128, 1, 0}, {1, 1, 1, 0}};
  return all;
}

class QuantizeHeadsInstance : public InstanceTest {
 protected:
  static HeadsCase usual() {
    return {.type = instance().types.at("input"), .codes = instance().types.at("codes")};
  }
};

TEST_P(QuantizeHeadsInstance, EveryKindOfScale) {
  HeadsCase problem = usual();
  problem.size = 16;
  problem.factor_rows = 1;
  problem.has_mean = true;
  for (const Dims& block : blocks()) {
    problem.block = block;
    problem.starts = {};
    check_trial<HeadsTrial>(problem, context());
    problem.starts = {2, 2, 131, 140, 140};
    check_trial<HeadsTrial>(problem, context());
  }
}

TEST_P(QuantizeHeadsInstance, HeadsWiderThanOneRotation) {
  constexpr std::array sizes{257, 320, 512, 576, 384, 570};
  HeadsCase problem = usual();
  for (std::size_t index = 0; index < 2 * blocks().size(); ++index) {
    const bool is_plain = index < blocks().size();
    problem.block = blocks()[index % blocks().size()];
    problem.size =
        sizes[(index + (is_plain ? 0 : 3 + static_cast<int>(usual().codes))) % sizes.size()];
    problem.tokens = 131;
    problem.batches = 1;
    problem.hadamard = problem.has_mean = !is_plain;
    problem.factor_rows = is_plain ? 0 : problem.heads;
    problem.scales_given = index % 7 == 0;
    problem.starts = {};
    if (index % 2 == (is_plain ? 0 : 1)) problem.starts = {0, 2, 2, 131};
    check_trial<HeadsTrial>(problem, context(), static_cast<Arrangement>(index % 3));
  }
}

TEST_P(QuantizeHeadsInstance, RandomCombinations) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    reference::Random random(seed + 100 * static_cast<int>(usual().codes) +
                             1000 * static_cast<int>(usual().type));
    SCOPED_TRACE(seed);
    HeadsCase problem = usual();
    problem.batches = random.among({0, 1, 2});
    problem.tokens = random.among({0, 1, 33, 128, 129});
    problem.heads = random.among({1, 2});
    problem.size = random.among({1, 6, 12, 64, 80, 96, 128, 192, 256});
    problem.block = random.among(blocks());
    problem.scales_given = random.between(0, 3) == 0;
    problem.hadamard = random.between(0, 3) != 0;
    problem.has_mean = random.coin();
    problem.mean_given = problem.has_mean && random.coin();
    problem.factor_rows = random.among<std::int64_t>({0, 1, problem.heads});
    if (random.coin()) problem.starts = {0, random.between(0, problem.tokens), problem.tokens};
    check_trial<HeadsTrial>(problem, context(), static_cast<Arrangement>(seed % 3));
  }
}

TEST_P(QuantizeHeadsInstance, StartsOutOfRangeAreRefusedOrGiveNanScales) {
  HeadsCase problem = usual();
  problem.size = 8;
  problem.has_mean = true;
  problem.starts = {0, 20, 9999, -5, 150};
  HeadsTrial trial(problem);
  trial.draw();
  if (context().device.kind == DeviceKind::cpu) {
    expect_refused(trial, [](QuantizeHeadsArgs&) {}, Status::invalid, {"cu_seqlens[2] is 9999"});
    return;
  }
  PlacedTensors tensors(context().device);
  const IndexErrorWord word(context().device);
  trial.output.scales.contents.fill(1);
  run_guarded(trial.args(tensors.placer()), word.watching(context()));
  EXPECT_EQ(word.read(), IndexError::sequence);
  const HostTensor scales = tensors.read_written()[1];
  for (std::int64_t at = 0; at < scales.size(); ++at) EXPECT_TRUE(std::isnan(scales.get(at)));
}

TEST_P(QuantizeHeadsInstance, StartsOutOfRangeGiveNanCodesUnderGivenScales) {
  if (context().device.kind == DeviceKind::cpu) GTEST_SKIP() << "The CPU refuses them.";
  HeadsCase problem = usual();
  problem.size = 8;
  problem.scales_given = true;
  problem.starts = {0, 20, 9999, -5, 150};
  HeadsTrial trial(problem);
  trial.draw();
  PlacedTensors tensors(context().device);
  run_guarded(trial.args(tensors.placer()), context());
  const HostTensor codes = tensors.read_written()[0];
  for (std::int64_t at = 0; at < codes.size(); ++at) {
    ASSERT_TRUE(codes.dtype() == DType::int8 ? codes.get(at) == 0 : std::isnan(codes.get(at)));
  }
}

QK_TEST_EVERY_INSTANCE(QuantizeHeadsInstance, "quantize_heads");

TEST(QuantizeHeads, Refusals) {
  using Args = QuantizeHeadsArgs;
  HeadsTrial trial({.size = 8, .has_mean = true});
  trial.draw();
  const auto expect = [&](void (*spoil)(Args&), Status status, Fragments fragments) {
    expect_refused(trial, spoil, status, fragments);
  };
  expect([](Args& a) { a.input = resized(a.input, 3, 577); }, Status::unsupported, {"1 to 576"});
  expect([](Args& a) { a.input = resized(a.input, 1, 149); }, Status::invalid,
         {"output has shape [2, 150, 2, 8]", "needs [2, 149, 2, 8]"});
  expect([](Args& a) { a.output.values = retyped(a.output.values, DType::e5m2); },
         Status::unsupported, {"output is e5m2", "e4m3"});
  expect([](Args& a) { a.output = {retyped(a.output.values, DType::int8)}; }, Status::invalid,
         {"output is int8 with no scale"});
  expect([](Args& a) { a.mean = resized(a.mean, 0, 1); }, Status::invalid,
         {"shared by 2 sequences", "mean_given"});
  expect([](Args& a) { a = {.input = a.input, .output = a.output, .mean_given = true}; },
         Status::invalid, {"mean_given is set, but mean is missing"});
  expect(
      [](Args& a) { a.output = {a.output.values, resized(a.output.scales, 2, 1), {1, 128, 0, 0}}; },
      Status::unsupported, {"output.block is [1, 128, 0, 0]", "own scales"});
}

}  // namespace
}  // namespace quantkernels::test
