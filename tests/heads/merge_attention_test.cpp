// merge_attention, on every instance in the build.
#include "reference/merge_attention.hpp"

#include <cmath>

#include "support/trials.hpp"

namespace quantkernels::test {
namespace {

using reference::MergeCase;
using reference::MergeTrial;

class MergeAttentionInstance : public InstanceTest {
 protected:
  static MergeCase usual() {
    const DType type = instance().types.at("input");
    return {.type = type, .out_type = type};
  }
};

TEST_P(MergeAttentionInstance, AnySizeLayoutAndOutput) {
  MergeCase problem = usual();
  for (const std::int64_t size : {1, 9, 64, 80, 257, 512}) {
    for (const DType out_type : output_types()) {
      SCOPED_TRACE(size);
      problem.size = size;
      problem.out_type = out_type;
      problem.batches = static_cast<std::int64_t>(++problem.seed % 2) * 2;
      problem.wants_lse = problem.seed % 5 != 0;
      check_trial<MergeTrial>(problem, context(), static_cast<Arrangement>(problem.seed / 2 % 3));
    }
  }
}

TEST_P(MergeAttentionInstance, OnePartOrTheMostWithLargeLogits) {
  MergeCase problem = usual();
  for (const std::int64_t parts : {1, QK_MAX_ATTENTION_PARTS}) {
    problem.parts = parts;
    problem.typical_lse = parts == 1 ? -5000 : 5000;
    check_trial<MergeTrial>(problem, context());
  }
}

TEST_P(MergeAttentionInstance, IntoOneOfItsParts) {
  MergeCase problem = usual();
  problem.size = 512;
  MergeTrial trial(problem);
  trial.draw();
  trial.out = trial.part_outs[1];
  trial.lse = trial.part_lses[1];
  PlacedTensors tensors(context().device);
  MergeAttentionArgs args = trial.args(tensors.placer());
  args.parts[1] = {args.out, args.lse};
  run_guarded(args, context());
  expect_passes(trial.check(tensors.read_written()));
}

TEST_P(MergeAttentionInstance, ANanLseIsNotHidden) {
  MergeTrial trial(usual());
  trial.draw();
  trial.part_lses[1].contents.set(0, NAN);
  // Poison would be NaN already.
  trial.out.contents.fill(0);
  trial.lse.contents.fill(0);
  PlacedTensors tensors(context().device);
  run_guarded(trial.args(tensors.placer()), context());
  for (const HostTensor& result : tensors.read_written()) EXPECT_TRUE(std::isnan(result.get(0)));
}

QK_TEST_EVERY_INSTANCE(MergeAttentionInstance, "merge_attention");

TEST(MergeAttention, Refusals) {
  using Args = MergeAttentionArgs;
  MergeTrial trial({.out_type = DType::fp32});
  trial.draw();
  const auto expect = [&](void (*spoil)(Args&), Status status, Fragments fragments) {
    expect_refused(trial, spoil, status, fragments);
  };
  expect([](Args& a) { a.parts.clear(); }, Status::invalid, {"0 parts", "1 to 32"});
  expect([](Args& a) { a.parts.resize(33, a.parts[0]); }, Status::unsupported, {"33 parts"});
  expect([](Args& a) { a.parts[2].lse = {}; }, Status::invalid, {"parts[2].lse is missing"});
  expect([](Args& a) { a.parts[1].out.shape[1] = 6; }, Status::invalid,
         {"parts[1].out has shape [2, 6, 3, 128]", "needs [2, 7, 3, 128]"});
  expect([](Args& a) { a.parts[1].out.dtype = QK_DTYPE_FP16; }, Status::unsupported,
         {"parts[1].out is fp16", "use bf16"});
  expect([](Args& a) { a.lse = resized(a.lse, 1, 7); }, Status::invalid,
         {"[batch, heads, queries]"});
}

}  // namespace
}  // namespace quantkernels::test
