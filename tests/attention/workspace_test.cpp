// An engine sizes its workspace once, for its largest step.
#include "attention/default_choice.hpp"

namespace quantkernels::test {
namespace {

TEST_P(Attention, OneWorkspaceServesEverySmallerProblem) {
  const Context& context = subject().context;
  for (const bool batch_invariant : {false, true}) {
    for (const std::int64_t left : {0, 15, 31, 600, 1500, 8192}) {
      const auto step = [&](std::int64_t batches, std::int64_t queries, std::int64_t keys) {
        return subject().complete({.batches = batches,
                                   .queries = queries,
                                   .keys = keys,
                                   .heads = 32,
                                   .kv_heads = 8,
                                   .window = Window{left, 0},
                                   .batch_invariant = batch_invariant});
      };
      const AttentionCase largest = step(512, 16, 8192);
      skip_if_left_out(plan(describe(largest), context), {subject().type});
      const std::size_t enough = workspace_size(describe(largest), context);
      for (const AttentionCase& problem :
           {largest, step(512, 1, 8192), step(512, 4, 1024), step(3, 1, 8192), step(1, 16, 8192),
            step(7, 16, 8192), step(1, 16, 40)}) {
        for (const Candidate& candidate : instances(describe(problem), context)) {
          EXPECT_LE(candidate.workspace_bytes, enough) << candidate.instance << ": " << problem;
        }
      }
    }
  }
}

}  // namespace
}  // namespace quantkernels::test
