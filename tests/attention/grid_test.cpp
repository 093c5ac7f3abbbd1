// Work that one GPU launch cannot hold.
#include "attention/default_choice.hpp"

namespace quantkernels::test {
namespace {

// With one key, each row is that key's value.
TEST_P(Attention, MoreHeadsThanALaunchHasBlocks) {
  if (device().kind == DeviceKind::cpu || is_scaled()) skip("one run per type on a GPU is enough");
  skip_if_simulated(device());
  const AttentionCase problem{
      .batches = 2050, .queries = 1, .keys = 1, .heads = 2048, .head_size = 1, .has_lse = false};
  ASSERT_GT(problem.batches * problem.heads, 1 << 22);
  const AttentionInputs inputs = subject().inputs(problem);
  const HostTensor out = subject().run(problem, inputs).out;
  for (std::int64_t row = 0; row < out.size(); ++row) {
    ASSERT_NEAR(out.get(row), inputs.v.values.get(row / problem.heads), 1e-5) << "row " << row;
  }
}

}  // namespace
}  // namespace quantkernels::test
