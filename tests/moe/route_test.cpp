// route, on every instance in the build.
#include "reference/route.hpp"

#include <cmath>

#include "reference/random.hpp"
#include "support/trials.hpp"

namespace quantkernels::test {
namespace {

using reference::RouteCase;
using reference::RouteTrial;

class RouteInstance : public InstanceTest {
 protected:
  static DType type() { return instance().types.at("input"); }

  struct Routed {
    std::vector<float> ids;
    std::vector<float> weights;
  };

  /// Of one token.
  static Routed routed(RouteCase problem, const std::vector<float>& logits,
                       const std::vector<float>& bias = {}) {
    problem.type = type();
    problem.tokens = 1;
    problem.experts = std::ssize(logits);
    problem.has_bias = !bias.empty();
    RouteTrial trial(problem);
    trial.draw();
    trial.logits.contents.write(0, logits);
    if (problem.has_bias) trial.bias.contents.write(0, bias);
    trial.weights.contents.fill(-1);  // Poison would be NaN already.
    PlacedTensors tensors(context().device);
    run_guarded(trial.args(tensors.placer()), context());
    const std::vector<HostTensor> written = tensors.read_written();
    return {reference::floats_of(written[0]), reference::floats_of(written[1])};
  }
};

using Floats = std::vector<float>;

TEST_P(RouteInstance, SeededDrawsOfEveryOption) {
  for (std::uint64_t seed = 1; seed <= (is_simulated(context().device) ? 12 : 60); ++seed) {
    SCOPED_TRACE(seed);
    reference::Random random(seed);
    RouteCase problem{.type = type(),
                      .tokens = random.between(5, 11),
                      .experts = random.among({1, 8, 31, 60, 64, 160, 256, 384}),
                      .scoring = random.among({Scoring::softmax, Scoring::sigmoid}),
                      .renormalize = random.coin(),
                      .has_bias = random.coin(),
                      .scale = random.among({0.0F, 2.5F}),
                      .id_type = random.among({DType::int32, DType::int64}),
                      .weight_type = random.among(output_types()),
                      .seed = seed};
    std::int64_t choices = problem.experts;
    if (const int groups = random.among({2, 4, 32}); random.coin() && choices % groups == 0) {
      problem.groups = groups;
      problem.top_groups = random.between(1, groups);
      choices = choices / groups * problem.top_groups;
    }
    problem.top_k = random.between(1, std::min<std::int64_t>(choices, 10));
    EXPECT_GT(
        check_trial<RouteTrial>(problem, context(), static_cast<Arrangement>(seed % 3)).outputs, 0);
  }
}

TEST_P(RouteInstance, TheMostExpertsAndMoreChoicesThanLanes) {
  check_trial<RouteTrial>(
      RouteCase{.type = type(), .tokens = 2, .experts = QK_MAX_EXPERTS, .top_k = 70}, context());
  check_trial<RouteTrial>(RouteCase{.type = type(), .tokens = 2, .experts = 67, .top_k = 67},
                          context());
}

TEST_P(RouteInstance, TiesGoToTheLowerId) {
  EXPECT_EQ(routed({.top_k = 4}, {1, -0.0F, 3, 0, 3, -1}).ids, (Floats{2, 4, 0, 1}));
  EXPECT_EQ(routed({.top_k = 3}, Floats(200, 5)).ids, (Floats{0, 1, 2}));
  EXPECT_EQ(routed({.top_k = 2, .groups = 3, .top_groups = 1}, {0, 1, 2, 1, 1, 2}).ids,
            (Floats{2, 3}));
}

TEST_P(RouteInstance, LogitsDecideWhereTheSigmoidHasSaturated) {
  const Routed got = routed({.top_k = 2, .scoring = Scoring::sigmoid}, {40, 60, 50});
  EXPECT_EQ(got.ids, (Floats{1, 2}));
  EXPECT_EQ(got.weights, (Floats{1, 1}));
}

TEST_P(RouteInstance, ABiasedGroupCountsItsBestTwoAndStaysChosenBelowZero) {
  const RouteCase problem{.top_k = 2, .scoring = Scoring::sigmoid, .groups = 2, .top_groups = 1};
  const Routed got = routed(problem, {0, 0, 0, 0}, {-1, -9, -3, -2});
  EXPECT_EQ(got.ids, (Floats{3, 2}));
  EXPECT_EQ(got.weights, (Floats{0.5, 0.5}));
}

TEST_P(RouteInstance, MaskedExpertsComeLastWithNoWeight) {
  const Routed got = routed({.top_k = 3}, {-INFINITY, 7, -INFINITY});
  EXPECT_EQ(got.ids, (Floats{1, 0, 2}));
  EXPECT_EQ(got.weights, (Floats{1, 0, 0}));
  const RouteCase vanished{.top_k = 2, .scoring = Scoring::sigmoid, .renormalize = true};
  EXPECT_EQ(routed(vanished, {-INFINITY, -200}).weights, (Floats{0, 0}));
}

TEST_P(RouteInstance, ANanIsNotHiddenAndTheIdsStayInRange) {
  for (const Scoring scoring : {Scoring::softmax, Scoring::sigmoid}) {
    for (const std::int64_t groups : {0, 2}) {
      const RouteCase problem{
          .top_k = 2, .scoring = scoring, .groups = groups, .top_groups = groups / 2};
      for (const Routed& got :
           {routed(problem, {4, 3, 2, -NAN}), routed(problem, {4, 3, 2, 1}, {0, 0, 0, NAN})}) {
        EXPECT_EQ(got.ids, (Floats{3, groups == 0 ? 0.0F : 2.0F}));
        EXPECT_TRUE(std::isnan(got.weights[0]));
      }
    }
  }
}

QK_TEST_EVERY_INSTANCE(RouteInstance, "route");

TEST(Route, Refusals) {
  using Args = RouteArgs;
  RouteTrial trial({.has_bias = true, .groups = 8, .top_groups = 2});
  trial.draw();
  const auto expect = [&](void (*spoil)(Args&), Status status, Fragments fragments) {
    expect_refused(trial, spoil, status, fragments);
  };
  expect([](Args& a) { a.logits = resized(a.logits, 1, 1025); }, Status::unsupported,
         {"1025 experts", "at most 1024"});
  expect([](Args& a) { a.groups = 0; }, Status::invalid, {"top_groups is 2 and groups is 0"});
  expect([](Args& a) { a.groups = 7; }, Status::invalid, {"does not divide 64 experts"});
  expect([](Args& a) { a.groups = 64; }, Status::unsupported, {"groups is 64", "at most 32"});
  expect([](Args& a) { a.groups = 32; }, Status::invalid, {"top k is 6", "only 4 experts"});
  expect([](Args& a) { a.bias = resized(a.bias, 0, 63); }, Status::invalid,
         {"bias has shape [63]"});
  expect([](Args& a) { a.expert_weights = resized(a.expert_weights, 1, 5); }, Status::invalid,
         {"expert_weights has shape [9, 5]", "expert_ids needs [9, 6]"});
  expect([](Args& a) { a.scale = NAN; }, Status::invalid, {"scale is nan"});
}

}  // namespace
}  // namespace quantkernels::test
