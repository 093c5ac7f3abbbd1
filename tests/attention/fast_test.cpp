// What fast_accumulate's instances promise in place of the bounds.
#include "attention/columns.hpp"
#include "attention/harness.hpp"

namespace quantkernels::test {
namespace {

class AttentionFast : public InstanceTest {
 protected:
  static AttentionSubject subject() { return AttentionSubject::of(instance(), context().device); }

  /// For data on which the documented error is up to 5%.
  static void expect_roughly_right(const AttentionInputs& inputs, const HostTensor& out) {
    reference::Accuracy accuracy = reference::AttentionReference(inputs).compare(out);
    accuracy.bound = 8e-2;
    expect_accurate(accuracy);
  }
};

TEST_P(AttentionFast, ErrorStopsGrowingWithLength) {
  for (const std::int64_t keys : {4096, 5 * 4096 + 77}) {
    SCOPED_TRACE(keys);
    AttentionCase problem{.queries = 16, .keys = keys, .heads = 1, .kv_heads = 1};
    subject().check(problem);
    problem.v.mean = 1;
    const AttentionInputs inputs = subject().inputs(problem);
    AttentionTensors tensors = subject().tensors(problem, inputs);
    subject().run(tensors.args());
    expect_roughly_right(inputs, tensors.read().out);

    tensors.options.fast_accumulate = false;
    EXPECT_NE(plan(tensors.args(), context()).refusal.find("fast_accumulate is off"),
              std::string::npos);
  }
}

TEST_P(AttentionFast, LseIsWithinATenth) {
  const AttentionInputs inputs = subject().inputs(
      {.queries = 200, .keys = 200, .heads = 1, .kv_heads = 1, .mask = Mask::bottom_right});
  AttentionTensors tensors(context().device, inputs);
  tensors.options.fast_accumulate = true;
  subject().run(tensors.args());
  const AttentionTensors exact(context().device, inputs);
  run_guarded(exact.args(), {.device = context().device});
  subject().verify(inputs, exact.read());
  const HostTensor got = tensors.read().lse;
  const HostTensor want = exact.read().lse;
  for (std::int64_t row = 0; row < want.size(); ++row)
    EXPECT_NEAR(got.get(row), want.get(row), 0.08);
}

// Every tile outgrows the level of the one before, in one direction or the other.
TEST_P(AttentionFast, LogitsThatRiseAndFallAlongTheKeys) {
  const AttentionCase problem{
      .queries = 64, .keys = 640, .heads = 1, .kv_heads = 1, .softmax_scale = 0.05F};
  AttentionInputs inputs = subject().inputs(problem);
  make_logits_rise_and_fall(inputs);
  expect_roughly_right(inputs, subject().run(problem, inputs).out);
}

std::vector<Instance> fast_instances() {
  std::vector<Instance> found = instances_of("attention");
  std::erase_if(found, [](const Instance& each) { return !AttentionSubject::of(each).is_fast; });
  return found;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(AttentionFast);
INSTANTIATE_TEST_SUITE_P(, AttentionFast, testing::ValuesIn(fast_instances()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantkernels::test
