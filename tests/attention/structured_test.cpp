// Logits with structure, which shows what random data averages away or never reaches.
#include <algorithm>
#include <array>
#include <cmath>

#include "attention/each_feature.hpp"

namespace quantkernels::test {
namespace {

// Every `period`th key has a logit of 0 and a value of 1. The others have a value of −1, and lie
// lower by a gap that grows from query to query, to where they are lost. A period of 128 is a sink.
TEST_P(AttentionFeature, TwoLevelsOfLogitsKeepTheFp8BoundForAnyData) {
  const AttentionCase problem{.queries = 64, .keys = 256, .heads = 1, .softmax_scale = 0.25F};
  if (subject().type != DType::e4m3 || subject().scaling != Scaling::none || subject().is_fast) {
    skip("this is for unscaled FP8, with accurate sums");
  }
  if (subject().complete(problem).is_latent || !takes(problem)) return;
  AttentionInputs inputs = subject().inputs(problem);
  const std::int64_t size = inputs.value_size();
  inputs.q.values.fill(0);
  for (std::int64_t query = 0; query < problem.queries; ++query) {
    inputs.q.values.set_at({0, query, 0, 0}, std::exp2(static_cast<float>(query) / 8 - 2));
  }
  for (const std::int64_t period : {2, 16, 128}) {
    for (std::int64_t key = 0; key < problem.keys; ++key) {
      const bool is_high = key % period == 0;
      inputs.k.values.set_at({0, key, 0, 0}, is_high ? 0 : -1);
      inputs.v.values.write(key * size, std::vector<float>(size, is_high ? 1 : -1));
    }
    const HostTensor out = subject().run(problem, inputs).out;
    for (std::int64_t query = 0; query < problem.queries; ++query) {
      const double gap = inputs.q.values.at({0, query, 0, 0}) / 4;
      const double high = 1 / (1 + static_cast<double>(period - 1) * std::exp(-gap));
      const double mean_distance = 4 * high * (1 - high);
      const double largest_distance = 2 * std::max(high, 1 - high);
      ASSERT_NEAR(out.at({0, query, 0, 0}), 2 * high - 1,
                  0.08 * mean_distance + 0.005 * largest_distance)
          << "a gap of " << gap << " and a period of " << period;
    }
  }
}

// A kernel that scales a tile of keys as a whole must carry its running max from one scale to the
// next.
TEST_P(AttentionFeature, KeyScalesThatRiseAndFallFromTileToTile) {
  constexpr std::array factors{1.0F, 16.0F, 0.25F, 8.0F, 1.0F, 0.125F};
  constexpr std::int64_t run = 64;
  const AttentionCase problem{.queries = 17,
                              .keys = run * std::ssize(factors),
                              .heads = 1,
                              .batch_invariant = true,
                              .k_scaling = Scaling::token,
                              .k = {.spread = 0.5F}};
  if (subject().scaling != Scaling::block || subject().is_fast)
    skip("this is for scales per token");
  if (!takes(problem)) return;
  AttentionInputs inputs = subject().inputs(problem);
  for (std::int64_t key = 0; key < problem.keys; ++key) {
    const float scale = inputs.k.scales.at({0, key, 0, 0});
    inputs.k.scales.set_at({0, key, 0, 0}, scale * factors[key / run]);
  }
  subject().verify(inputs, subject().run(problem, inputs));
}

}  // namespace
}  // namespace quantkernels::test
