// What comes before a call, on its thread and on its stream, does not change its result.
#include <future>

#include "attention/default_choice.hpp"
#include "quantkernels/device.hpp"

namespace quantkernels::test {
namespace {

// A GPU runtime binds its context to a thread lazily, and the driver's own calls do not.
TEST_P(Attention, AThreadsFirstUseOfTheDevice) {
  const AttentionCase problem{};
  const AttentionInputs inputs = subject().inputs(problem);
  const AttentionResult first = subject().run(problem, inputs);
  const AttentionTensors tensors = subject().tensors(problem, inputs);
  std::async(std::launch::async, [&] { attention(tensors.args(), subject().context); }).get();
  EXPECT_TRUE(tensors.read() == first);
}

// A kernel may start while the previous one runs. The first call here is long, and leaves most of a
// GPU idle.
TEST_P(Attention, ReadsWhatThePreviousCallWrote) {
  if (size_of(subject().type) == 1) skip("attention does not write this type");
  const AttentionCase problem{.queries = 64, .keys = 20000, .heads = 1, .out_type = subject().type};
  const AttentionInputs inputs = subject().inputs(problem);
  skip_if_left_out(plan(subject().tensors(problem, inputs).args(), subject().context),
                   {subject().type});
  const auto run_both = [&](bool waits_between) {
    const AttentionTensors first = subject().tensors(problem, inputs);
    const AttentionTensors second = subject().tensors(problem, inputs);
    AttentionArgs chained = second.args();
    chained.q = first.out.view();
    attention(first.args(), subject().context);
    if (waits_between) synchronize(subject().context);
    attention(chained, subject().context);
    return second.read();
  };
  const AttentionResult in_turn = run_both(true);
  EXPECT_TRUE(run_both(false) == in_turn);
}

}  // namespace
}  // namespace quantkernels::test
