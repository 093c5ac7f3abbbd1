// Logits and scales that take an instance's softmax off its usual path.
#include <cstdint>

#include "attention/each_instance.hpp"

namespace quantkernels::test {
namespace {

/// Gives the first `columns` of each token the real value `value(token)`. For one batch and head.
template <class Value>
void set_columns(HostOperand& operand, std::int64_t columns, const Value& value) {
  for (std::int64_t token = 0; token < operand.values.shape()[1]; ++token) {
    const std::int64_t first = operand.values.index_of({0, token, 0, 0});
    const double scale =
        operand.scales.is_present() ? operand.scales.get(operand.scale_index(first)) : 1;
    for (std::int64_t column = 0; column < columns; ++column) {
      operand.values.set(first + column, static_cast<float>(value(token) / scale));
    }
  }
}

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
    set_columns(inputs.q, 16, [](std::int64_t query) { return query % 9 - 4; });
    set_columns(inputs.k, 16, [&](std::int64_t key) { return 8.0 * key / problem.keys - 4; });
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
