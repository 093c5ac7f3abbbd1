#include "api/small_call.hpp"

#include <string>

namespace quantkernels::test {

AttentionSubject built_subject() {
  for (const Instance& instance : instances_of("attention")) {
    if (cpu_runs(instance.target)) {
      AttentionSubject subject = AttentionSubject::of(instance);
      subject.context = {};
      return subject;
    }
  }
  skip("this build has no attention instance for this CPU");
}

SmallCall::SmallCall(const AttentionSubject& subject)
    : SmallCall(
          subject,
          {.batches = 2, .queries = 5, .keys = 200, .heads = 4, .kv_heads = 2, .head_size = 16}) {}

SmallCall::SmallCall(const AttentionSubject& subject, const AttentionCase& problem)
    : inputs(subject.inputs(problem)), tensors(Device::cpu(), inputs), args(tensors.args().to_c()) {
  context.struct_size = sizeof(context);
}

void SmallCall::expect_success() const {
  ASSERT_EQ(run(), QK_OK) << qk_last_error();
  EXPECT_TRUE(tensors.out.read() == built_subject().run({}, inputs).out);
}

void SmallCall::expect_run_refused(Status status, Fragments fragments) const {
  expect_failure(run(), status, fragments);
  EXPECT_TRUE(std::string_view(qk_last_error()).starts_with("attention: ")) << qk_last_error();
  EXPECT_TRUE(tensors.out.is_unchanged() && tensors.lse.is_unchanged()) << "an output was written";
  tensors.read();
}

void SmallCall::expect_refused(Status status, Fragments fragments) const {
  expect_run_refused(status, fragments);
  const std::string message = qk_last_error();
  qk_plan plan{sizeof(plan), "untouched", 0, 0};
  expect_failure(qk_attention_plan(&args, &context, &plan), status, {message});
  EXPECT_STREQ(plan.instance, "untouched");
}

}  // namespace quantkernels::test
