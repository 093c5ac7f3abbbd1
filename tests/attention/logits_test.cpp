// Logits and scales that take an instance's softmax off its usual path.
#include <cstdint>

#include "attention/columns.hpp"
#include "attention/each_instance.hpp"

namespace quantkernels::test {
namespace {

// In whichever order a kernel takes the keys, some rows' maxima rise to the end, by steps of any
// size up to 25 octaves, beside rows whose maxima never do.
TEST_P(AttentionInstance, LogitsThatRiseAndFallAlongTheKeys) {
  for (const bool has_lse : {false, true}) {
    const AttentionCase problem{.queries = 64,
                                .keys = 5 * tile("keys"),
                                .heads = 1,
                                .softmax_scale = 0.17F,
                                .has_lse = has_lse,
                                .q = {.spread = 0.9F},
                                .k = {.spread = 0.9F}};
    AttentionInputs inputs = subject().inputs(problem);
    make_logits_rise_and_fall(inputs);
    subject().check(problem, inputs);
  }
}

// Small integers, so that the products are exact. Rows near 1024, -1024 and 0 alternate.
TEST_P(AttentionInstance, LogitsFarFromZero) {
  AttentionCase problem = ragged();
  problem.heads = 1;
  problem.mask = Mask::bottom_right;
  problem.softmax_scale = 1.0F;
  problem.q = problem.k = {.spread = 0};
  AttentionInputs inputs = subject().inputs(problem);
  reference::Random random(1);
  set_columns(inputs.q, 2, [](std::int64_t) { return 1; });
  set_columns(inputs.k, 2, [&](std::int64_t) { return random.between(-2, 2); });
  set_columns(inputs.q, 1, [](std::int64_t query) { return 32 * (query % 3 - 1); });
  set_columns(inputs.k, 1, [](std::int64_t) { return 32; });
  subject().check(problem, inputs);
}

// Here one rounding of a logit is worth more octaves than any weight can hold.
TEST_P(AttentionInstance, HugeEqualLogitsGiveTheMeanValue) {
  for (const float key : {128.0F, -128.0F}) {
    AttentionCase problem = ragged();
    problem.heads = 1;
    problem.mask = Mask::top_left;
    problem.softmax_scale = 1000.0F;
    problem.has_lse = false;
    problem.q = {.mean = 128, .spread = 0};
    problem.k = {.mean = key, .spread = 0};
    subject().check(problem);
  }
}

TEST_P(AttentionInstance, ZeroTinyAndNegativeScales) {
  if (subject().scaling == Scaling::none) skip("the instance takes no scales");
  AttentionCase problem = ragged();
  problem.heads = 1;
  problem.mask = Mask::bottom_right;
  for (const float factor : {0.0F, 0x1p-100F, -1.0F}) {
    SCOPED_TRACE(factor);
    AttentionInputs inputs = subject().inputs(problem);
    inputs.k.scales.set(0, static_cast<float>(inputs.k.scales.get(0) * factor));
    subject().check(problem, inputs);
  }
}

// Hopper's 16-bit sums restart after 16,384 keys. The tiles of queries end on both sides of that.
TEST_P(AttentionInstance, MaskCrossesTheRestartOfTheSums) {
  if (is_general() || size_of(subject().type) != 2) skip("the instance's sums do not restart");
  subject().check({.queries = 2 * tile("queries") + 19,
                   .keys = 16384 + tile("queries") + 19,
                   .heads = 1,
                   .mask = Mask::bottom_right,
                   .k = {.spread = 2}});
}

}  // namespace
}  // namespace quantkernels::test
