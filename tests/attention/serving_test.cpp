// Caches as long and as uneven as an engine's.
#include "attention/each_feature.hpp"

namespace quantkernels::test {
namespace {

TEST_P(AttentionServing, OneLongSequenceAmongShortOnes) {
  AttentionCase problem{.queries = 1,
                        .key_lengths = std::vector<std::int64_t>(40, 100),
                        .heads = 8,
                        .kv_heads = 2,
                        .page_size = 16,
                        .has_sinks = true};
  problem.key_lengths[7] = 9000;
  problem.key_lengths[8] = 0;
  check(problem);
}

TEST_P(AttentionServing, MoreSequencesThanABlockHasThreads) {
  AttentionCase problem{.head_size = 32, .page_size = 8, .mask = Mask::bottom_right};
  for (std::int64_t index = 0; index < 1100; ++index) {
    problem.query_lengths.push_back(index % 100 == 99 ? 20 : index % 3);
    problem.key_lengths.push_back(20 + index % 17);
  }
  check(problem);
}

TEST_P(AttentionServing, ErrorDoesNotGrowWithALongCache) {
  const AttentionCase problem{.queries = 1,
                              .keys = 131072,
                              .heads = 16,
                              .page_size = 16,
                              .v = {.mean = 1, .headroom_octaves = 1}};
  if (!takes(problem)) return;
  const AttentionInputs inputs = subject().inputs(problem);
  subject().verify(inputs, subject().run(problem, inputs), 1e-2);
}

// The pages before the window are not even in the table.
TEST_P(AttentionServing, AWindowAtTheEndOfALongCache) {
  for (const std::int64_t queries : {1, 100}) {
    check({.queries = queries,
           .key_lengths = {5000, 700},
           .heads = 8,
           .page_size = 16,
           .mask = Mask::bottom_right,
           .window = Window{600, 0}});
  }
}

TEST_P(AttentionServing, HeadSizesOfPublishedModels) {
  for (const auto& [head_size, value_size] :
       {std::pair{80, 80}, {96, 96}, {192, 128}, {256, 256}}) {
    check_each({packed_prefill(), paged_prefill(), paged_decode()}, [&](AttentionCase& problem) {
      problem.head_size = head_size;
      problem.value_size = value_size;
      problem.mask = Mask::bottom_right;
    });
  }
}

}  // namespace
}  // namespace quantkernels::test
