// With few queries, a kernel splits the keys and takes several key heads at once.
#include <cstdint>

#include "attention/default_choice.hpp"

namespace quantkernels::test {
namespace {

TEST_P(Attention, FewRowsOfManyKeyHeadsWithAnyNumberOfThreads) {
  constexpr std::int64_t kv_heads = 5;
  for (const std::int64_t queries : {2, 5}) {
    // Keys that end just inside a split, so that the mask hides that split from the first rows.
    const AttentionCase problem{.queries = queries,
                                .keys = 4 * 640 + 1,
                                .heads = 3 * kv_heads,
                                .kv_heads = kv_heads,
                                .head_size = 40,
                                .mask = Mask::bottom_right};
    const AttentionInputs inputs = subject().inputs(problem);
    AttentionSubject threaded = subject();
    threaded.context.threads = 1;
    const AttentionResult first = threaded.run(problem, inputs);
    subject().verify(inputs, first);
    for (const int threads : {3, 16}) {
      threaded.context.threads = threads;
      EXPECT_TRUE(threaded.run(problem, inputs) == first) << problem << " on " << threads;
    }
  }
}

}  // namespace
}  // namespace quantkernels::test
