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

// Every key head is a view of the same one, whose keys all have the same weight.
TEST_P(Attention, MoreKeyHeadsThanALaunchHasBlocks) {
  if (device().kind == DeviceKind::cpu || is_scaled()) skip("one run per type on a GPU is enough");
  skip_if_simulated(device());
  const AttentionCase problem{.queries = 1,
                              .keys = 40,
                              .heads = (1 << 22) + 5,
                              .head_size = 1,
                              .softmax_scale = 0,
                              .has_lse = false};
  const AttentionInputs inputs = subject().inputs(problem);
  const AttentionTensors placed = subject().tensors(problem, inputs);
  AttentionArgs args = placed.args();
  for (Tensor* cache : {&args.k.values, &args.v.values}) {
    *cache = {cache->data(),
              cache->dtype(),
              {1, problem.keys, problem.heads, 1},
              {0, cache->strides()[1], 0, 1}};
  }
  subject().run(args);

  double mean = 0;
  for (std::int64_t key = 0; key < problem.keys; ++key) {
    mean += inputs.v.values.get(key) / static_cast<double>(problem.keys);
  }
  const HostTensor out = placed.read().out;
  for (std::int64_t row = 0; row < out.size(); ++row) {
    ASSERT_NEAR(out.get(row), mean, 1e-5) << "row " << row;
  }
}

}  // namespace
}  // namespace quantkernels::test
