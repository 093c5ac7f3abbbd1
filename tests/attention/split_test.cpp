// Split-KV with packed rows: shares that begin and end anywhere in a sequence's keys.
#include <array>
#include <cstdint>
#include <vector>

#include "attention/each_feature.hpp"

namespace quantkernels::test {
namespace {

/// Logits that differ widely, so that a wrong weight for one partition shows.
AttentionCase uneven_batch(std::uint64_t seed) {
  reference::Random random(seed);
  const std::int64_t kv_heads = random.between(1, 4);
  AttentionCase problem{.heads = kv_heads * random.among({1, 4, 7, 16}),
                        .kv_heads = kv_heads,
                        .page_size = random.among({16, 64, 128}),
                        .mask = Mask::bottom_right,
                        .has_sinks = random.coin(),
                        .q = {.spread = 1.5F},
                        .k = {.spread = 1.5F},
                        .seed = seed};
  for (std::int64_t left = random.between(1, 4); left > 0; --left) {
    problem.query_lengths.push_back(random.between(1, random.coin() ? 8 : 300 / problem.heads + 8));
    problem.key_lengths.push_back(random.between(0, random.coin() ? 200 : 2000));
  }
  problem.query_lengths.push_back(1 + 32 / problem.heads);
  problem.key_lengths.push_back(random.between(500, 1500));
  if (random.between(0, 3) == 0) problem.window = {random.between(100, 900), 0};
  return problem;
}

TEST_P(AttentionFeature, UnevenBatchesOfLongCaches) {
  if (is_on_cpu()) skip("the CPU has no shares");
  if (subject().is_fast) skip("the instance gives up the bounds");
  skip_if_simulated(subject().context.device);
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    AttentionCase problem = uneven_batch(seed + 4 * subject().head_size);
    const std::vector<Scaling> all = scalings(true);
    problem.q_scaling = problem.k_scaling = problem.v_scaling = all[seed % all.size()];
    check(problem);
  }
}

// Both batches have one bound, so only the device can tell which schedule suits them.
TEST_P(AttentionServing, EvenAndUnevenLengthsUnderOneBound) {
  if (is_on_cpu()) skip("the CPU has no shares");
  skip_if_simulated(subject().context.device);
  for (const std::int64_t others : {5900, 30}) {
    std::vector<std::int64_t> lengths(17, others);
    lengths[5] = 6000;
    check({.queries = 6,
           .key_lengths = lengths,
           .heads = 12,
           .kv_heads = 4,
           .page_size = 16,
           .mask = Mask::bottom_right,
           .k = {.spread = 2}});
  }
}

// Each block takes several tiles in turn, and fetches one's queries during the last's epilogue.
TEST_P(AttentionServing, ManyShortSequencesOfAnyQueryCount) {
  if (is_on_cpu()) skip("the CPU fetches nothing ahead");
  skip_if_simulated(subject().context.device);
  reference::Random random(7);
  AttentionCase problem{.heads = 8, .kv_heads = 2, .page_size = 16, .mask = Mask::bottom_right};
  for (int sequence = 0; sequence < 200; ++sequence) {
    problem.query_lengths.push_back(random.between(0, 50));
    problem.key_lengths.push_back(random.between(0, 150));
  }
  if (subject().scaling == Scaling::block) {
    problem.q_scaling = problem.k_scaling = problem.v_scaling = Scaling::token;
  }
  check(problem);
}

TEST_P(AttentionServing, PrefillNeedsNoWorkspace) {
  const AttentionCase problem{.queries = 20, .keys = 3000, .heads = 4, .mask = Mask::bottom_right};
  if (!takes(problem)) return;
  const AttentionInputs inputs = subject().inputs(problem);
  const AttentionTensors tensors = subject().tensors(problem, inputs);
  skip_if_left_out(plan(tensors.args(), subject().context), {subject().type});
  attention(tensors.args(), subject().context);
  subject().verify(inputs, tensors.read());
}

// More keys than a flush's period lie in each partition, and V's scales rise and fall among them.
TEST_P(AttentionServing, LongPartitionsWithAScalePerToken) {
  if (is_on_cpu()) skip("the CPU does not flush");
  skip_if_simulated(subject().context.device);
  const Scaling finest = subject().scaling == Scaling::block ? Scaling::token : subject().scaling;
  check({.queries = 17,
         .keys = 40000,
         .page_size = 16,
         .mask = Mask::bottom_right,
         .batch_invariant = true,
         .k_scaling = finest,
         .v_scaling = finest,
         .k = {.spread = 2},
         .v = {.size_octaves = 6}});
}

TEST_P(AttentionServing, MlaWithManyHeadsAndALongCache) {
  if (is_on_cpu() || !subject().may_be_latent()) skip("this is for a GPU's MLA kernels");
  skip_if_simulated(subject().context.device);
  const Scaling finest = subject().scaling == Scaling::block ? Scaling::token : subject().scaling;
  for (const auto& [queries, heads, keys] :
       {std::array{1, 128, 1500}, {2, 40, 900}, {17, 1, 17000}}) {
    check({.queries = queries,
           .key_lengths = {keys, 70},
           .heads = heads,
           .head_size = 576,
           .value_size = 512,
           .is_latent = true,
           .page_size = 64,
           .mask = Mask::bottom_right,
           .batch_invariant = queries == 17,
           .k_scaling = finest,
           .v_scaling = finest,
           .k = {.spread = 2}});
  }
}

}  // namespace
}  // namespace quantkernels::test
