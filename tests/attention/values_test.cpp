// Inputs whose values, rather than shapes, make attention hard.
#include <algorithm>
#include <cmath>

#include "attention/default_choice.hpp"

namespace quantkernels::test {
namespace {

constexpr std::int64_t long_context = 131072;
constexpr Distribution zeros{.spread = 0};  // Under scales of 1.

/// Of any one element, for data that is not random and so has no documented bound. NaN counts as
/// infinitely far.
double worst_relative_distance(const HostTensor& out, double want) {
  double worst = 0;
  for (std::int64_t index = 0; index < out.size(); ++index) {
    const double distance = std::abs(out.get(index) / want - 1);
    worst = std::isnan(distance) ? INFINITY : std::max(worst, distance);
  }
  return worst;
}

TEST_P(Attention, ConstantValuesComeBackAtAnyLength) {
  const AttentionCase problem{
      .keys = long_context, .heads = 1, .head_size = 128, .v = {.mean = 1, .spread = 0}};
  EXPECT_LT(worst_relative_distance(subject().run(problem, subject().inputs(problem)).out, 1),
            subject().bound(size_of(subject().type) == 1 ? 1e-2 : 3e-3));
}

TEST_P(Attention, ErrorDoesNotGrowWithLength) {
  for (const std::int64_t keys : {std::int64_t{1024}, long_context}) {
    const AttentionCase problem{.queries = is_scaled() ? 130 : 16,
                                .keys = keys,
                                .heads = 1,
                                .head_size = 128,
                                .v = {.mean = 1}};
    SCOPED_TRACE(testing::Message() << problem);
    const AttentionInputs inputs = subject().inputs(problem);
    subject().verify(inputs, subject().run(problem, inputs), 1e-2);
  }
}

TEST_P(Attention, LongTailBehindOneLargeLogit) {
  const AttentionCase problem{
      .keys = long_context, .heads = 1, .softmax_scale = 1.0F, .q = zeros, .k = zeros, .v = zeros};
  AttentionInputs inputs = subject().inputs(problem);
  for (std::int64_t query = 0; query < problem.queries; ++query) {
    inputs.q.values.set_at({0, query, 0, 0}, 1);
  }
  const double tail = long_context - 1;
  // Kernels go through the keys in either direction.
  for (const std::int64_t key : {std::int64_t{0}, problem.keys - 1}) {
    inputs.k.values.set_at({0, key, 0, 0}, 13);
    inputs.v.values.fill(1);
    for (std::int64_t i = 0; i < subject().head_size; ++i)
      inputs.v.values.set_at({0, key, 0, i}, 0);
    const HostTensor out = subject().run(problem, inputs).out;
    EXPECT_LT(worst_relative_distance(out, tail / (tail + std::exp(13))),
              subject().bound(size_of(subject().type) == 1 ? 2e-2 : 3e-3))
        << key;
    inputs.k.values.set_at({0, key, 0, 0}, 0);
  }
}

// Added one by one to a sum that holds the large weight, each small one would round away.
TEST_P(Attention, ConstantValuesComeBackBesideOneLargeLogit) {
  const AttentionCase problem{.queries = 1,
                              .keys = 4 * long_context,
                              .heads = 1,
                              .head_size = 16,
                              .softmax_scale = 1.045F,
                              .q = zeros,
                              .k = zeros,
                              .v = {.mean = 1, .spread = 0}};
  AttentionInputs inputs = subject().inputs(problem);
  inputs.q.values.set(0, 1);
  for (const std::int64_t key : {std::int64_t{0}, problem.keys - 1}) {
    inputs.k.values.set_at({0, key, 0, 0}, 16);
    EXPECT_LT(worst_relative_distance(subject().run(problem, inputs).out, 1), subject().bound(3e-3))
        << key;
    inputs.k.values.set_at({0, key, 0, 0}, 0);
  }
}

TEST_P(Attention, VeryNegativeLogitsAreNotAMask) {
  subject().check({.queries = 4,
                   .keys = 9,
                   .head_size = 128,
                   .has_lse = false,
                   .q = {.mean = 128, .spread = 0},
                   .k = {.mean = -128, .spread = 0}});
}

TEST_P(Attention, LogitsOfUpToFifty) {
  subject().check(
      {.keys = 700, .mask = Mask::bottom_right, .q = {.spread = 3}, .k = {.spread = 3}});
}

TEST_P(Attention, ZeroAndNegativeSoftmaxScales) {
  for (const float softmax_scale : {0.0F, -0.0F, -0.125F}) {
    for (const Mask mask : {Mask::none, Mask::bottom_right}) {
      subject().check({.mask = mask, .softmax_scale = softmax_scale});
    }
  }
}

TEST_P(Attention, AScaleOfZero) {
  if (!is_scaled()) skip("these operands have no scales");
  const AttentionCase problem{
      .queries = 300, .keys = 300, .kv_heads = 2, .mask = Mask::bottom_right};
  for (const auto& [name, operand] : {std::pair{'q', &AttentionInputs::q},
                                      {'k', &AttentionInputs::k},
                                      {'v', &AttentionInputs::v}}) {
    SCOPED_TRACE(name);
    AttentionInputs inputs = subject().inputs(problem);
    HostTensor& scales = (inputs.*operand).scales;
    // With blocks: the first of one head, and the middle one of the other.
    scales.set(0, 0);
    scales.set(scales.size() / 2, 0);
    subject().check(problem, inputs);
  }
}

bool has_poison(const HostTensor& floats) {
  const auto bytes = floats.bytes();
  return !std::ranges::search_n(bytes, sizeof(float), poison).empty();
}

// The reference makes NaN exactly where it must be, and compare() holds the rest to the bound.
TEST_P(Attention, NanReachesTheRowsThatSeeItAndNoOthers) {
  for (const auto& [name, operand] : {std::pair{'q', &AttentionInputs::q},
                                      {'k', &AttentionInputs::k},
                                      {'v', &AttentionInputs::v}}) {
    AttentionCase problem{.batches = 2, .queries = 140, .keys = 300, .heads = 4, .kv_heads = 2};
    problem.has_lse = name != 'v';
    if (subject().scaling == Scaling::tensor) {
      problem.q_scaling = problem.k_scaling = problem.v_scaling = Scaling::batch_and_head;
    }
    for (const bool is_in_scale : {false, true}) {
      if (is_in_scale && !is_scaled()) continue;
      SCOPED_TRACE(testing::Message() << name << (is_in_scale ? "'s scale" : "'s value"));
      AttentionInputs inputs = subject().inputs(problem);
      HostOperand& spoiled = inputs.*operand;
      const std::int64_t index = spoiled.values.index_of({1, 131, 0, 5});
      if (is_in_scale) {
        spoiled.scales.set(spoiled.scale_index(index), NAN);
      } else {
        spoiled.values.set(index, NAN);
      }
      const AttentionResult result = subject().run(problem, inputs);
      subject().verify(inputs, result);
      EXPECT_FALSE(has_poison(result.out)) << "an output is NaN because it was never written";
    }
  }
}

TEST_P(Attention, RepeatsBitForBitWithAnyNumberOfThreads) {
  for (const AttentionCase& problem :
       {AttentionCase{
            .batches = 2, .queries = 300, .keys = 500, .heads = 3, .mask = Mask::bottom_right},
        AttentionCase{.queries = 1, .keys = 20000, .heads = 4},
        AttentionCase{.queries = 40, .keys = 9000, .heads = 1, .mask = Mask::bottom_right}}) {
    const AttentionInputs inputs = subject().inputs(problem);
    const AttentionResult first = subject().run(problem, inputs);
    for (const int threads : {1, 2, 7}) {
      AttentionSubject again = subject();
      again.context.threads = threads;
      EXPECT_TRUE(again.run(problem, inputs) == first)
          << problem << " on " << threads << " threads";
    }
  }
}

}  // namespace
}  // namespace quantkernels::test
