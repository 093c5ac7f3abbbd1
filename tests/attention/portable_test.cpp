// The portable kernels' packed rows and split-KV, on problems small enough to simulate.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "attention/harness.hpp"
#include "quantkernels/device.hpp"
#include "support/index_error.hpp"

namespace quantkernels::test {
namespace {

class PortableAttention : public InstanceTest {
 protected:
  void SetUp() override {
    InstanceTest::SetUp();
    const std::string& kernel = instance().kernel;
    if (kernel != "portable" && kernel != "dl" && kernel != "simt") skip("it is another kernel");
  }

  static AttentionSubject subject() { return AttentionSubject::of(instance(), context().device); }
  static Scaling finest() {
    return subject().scaling == Scaling::block    ? Scaling::token
           : subject().scaling == Scaling::tensor ? Scaling::head
                                                  : Scaling::none;
  }

  /// The largest tile takes no score modifiers, nor scales that change within it.
  static bool is_plain() {
    return instance().tile.at("queries") == 256 && instance().tile.at("keys") == 128;
  }

  /// The logits differ widely, so that a wrong weight for one partition shows.
  static AttentionCase chunk_over_a_prefix() {
    return {.queries = 19,
            .keys = 1100,
            .heads = 6,
            .kv_heads = 2,
            .mask = Mask::bottom_right,
            .q = {.spread = 1.5F, .headroom_octaves = 5},
            .k = {.spread = 1.5F, .headroom_octaves = 5}};
  }

  static bool splits(const AttentionCase& problem) {
    return plan(describe(subject().complete(problem)), context()).workspace_bytes > 0;
  }

  static void check_split(const std::vector<std::function<void(AttentionCase&)>>& changes) {
    for (const auto& change : changes) {
      AttentionCase problem = chunk_over_a_prefix();
      change(problem);
      EXPECT_TRUE(splits(problem)) << problem;
      subject().check(problem);
    }
  }
};

// Tiles begin in the middle of a query, and in the last case a query fills more than one.
TEST_P(PortableAttention, PackedRowsKeepTheirOwnHeadsOptions) {
  if (is_plain()) skip("the instance takes no score modifiers");
  const std::int64_t rows = instance().tile.at("queries");
  for (const std::int64_t group : {std::int64_t{3}, std::int64_t{7}, rows + 5}) {
    subject().check({.query_lengths = {rows / group + 2, 0, 1},
                     .key_lengths = {rows / group + 9, 3, 40},
                     .heads = 2 * group,
                     .kv_heads = 2,
                     .packs_keys = true,
                     .spare_tokens = 3,
                     .mask = Mask::bottom_right,
                     .bias_axes = "hqk",
                     .alibi = Scaling::batch_and_head,
                     .k_mean = Scaling::head,
                     .has_sinks = true,
                     .q_scaling = finest()});
  }
}

TEST_P(PortableAttention, SplitUnderMasks) {
  check_split({[](AttentionCase& problem) { problem.mask = Mask::none; },
               // Most rows see nothing of the last partition.
               [](AttentionCase& problem) { problem.keys = 1024 + 3; },
               [](AttentionCase& problem) { problem.window = {777, 0}; },
               // The first rows see only the early partitions, and the others only the last.
               [](AttentionCase& problem) { problem.chunk_size = 1090; },
               [](AttentionCase& problem) { problem.left_padding = {301}; }});
}

TEST_P(PortableAttention, SplitWithScoreModifiers) {
  if (is_plain()) skip("the instance takes no score modifiers");
  check_split({[](AttentionCase& problem) {
                 problem.softcap = 4;
                 problem.alibi = problem.k_mean = Scaling::head;
                 problem.has_sinks = true;
               },
               [](AttentionCase& problem) {
                 problem.bias_axes = "hqk";
                 problem.bias_hides = true;
               }});
}

TEST_P(PortableAttention, SplitIntoAnyOutput) {
  check_split({[](AttentionCase& problem) {
                 problem.head_size = 61;
                 problem.value_size = 43;
                 problem.out_type = output_types().back();
                 problem.placement = Placement::unaligned;
               },
               [](AttentionCase& problem) {
                 problem.out_type = is_enabled(DType::int8) ? DType::int8 : DType::fp32;
                 if (is_enabled(DType::int8)) problem.out_scaling = Scaling::head;
                 problem.has_lse = false;
               }});
}

// Each tile takes its own number of partitions, and some take one or none.
TEST_P(PortableAttention, SplitByLengthsOnTheDevice) {
  if (is_plain() && finest() == Scaling::token) skip("the instance takes no scales this fine");
  const auto uneven = [](AttentionCase& problem) {
    problem.query_lengths = {2, 0, 24, 3, 1};
    problem.key_lengths = {530, 9, 1300, 100, 0};
    problem.heads = 3;
    problem.kv_heads = 1;
    problem.q_scaling = problem.k_scaling = problem.v_scaling = finest();
  };
  check_split({[&](AttentionCase& problem) {
                 uneven(problem);
                 problem.page_size = 16;
                 problem.spare_tokens = 2;
               },
               [&](AttentionCase& problem) {
                 uneven(problem);
                 problem.packs_keys = problem.pads_queries = true;
                 problem.spare_queries = 5;
               },
               // More tokens than the sequences can use, and a bound far above the keys.
               [](AttentionCase& problem) {
                 problem.query_lengths = {19};
                 problem.key_lengths = {600};
                 problem.spare_tokens = 30;
                 problem.spare_keys = 4000;
                 problem.max_seqlen_k = 0;
               }});
}

// No block reads every page. Nor do the first rows see the last page, or the last rows the first.
TEST_P(PortableAttention, SplitOverOneBadPageIsWhollyNan) {
  if (is_plain() && finest() == Scaling::token) skip("the instance takes no scales this fine");
  const AttentionCase problem{.query_lengths = {70},
                              .key_lengths = {1620},
                              .heads = 4,
                              .page_size = 4,
                              .mask = Mask::bottom_right,
                              .window = Window{1500, 0}};
  ASSERT_TRUE(splits(problem));
  for (const std::int64_t entry : {12, 248, 404}) {
    AttentionInputs inputs = subject().inputs(problem);
    inputs.page_table.set_integer(entry, -1);
    const IndexErrorWord word(context().device);
    const AttentionResult result = word.watching(subject()).run(problem, inputs);
    EXPECT_EQ(word.read(), IndexError::page);
    for (const HostTensor* tensor : {&result.out, &result.lse}) {
      for (std::int64_t at = 0; at < tensor->size(); ++at) {
        ASSERT_TRUE(std::isnan(tensor->get(at))) << "element " << at << " with entry " << entry;
        ASSERT_NE(std::ranges::count(tensor->bytes().subspan(4 * at, 4), poison), 4)
            << "element " << at << " was not written";
      }
    }
  }
}

TEST_P(PortableAttention, SplitValuesNearTheTopOfFp32) {
  if (subject().scaling == Scaling::none || size_of(subject().inputs({}).v.values.dtype()) > 1) {
    skip("V has no scales");
  }
  check_split({[](AttentionCase& problem) {
    problem.softmax_scale = 0;
    problem.v = {.mean = 1e33F, .spread = 1e33F};
  }});
}

TEST_P(PortableAttention, SplitRepeatsAndIsOptional) {
  AttentionCase problem = chunk_over_a_prefix();
  ASSERT_TRUE(splits(problem));
  const AttentionInputs inputs = subject().inputs(problem);
  const AttentionResult split = subject().run(problem, inputs);
  EXPECT_TRUE(subject().run(problem, inputs) == split);

  const AttentionTensors tensors = subject().tensors(problem, inputs);
  attention(tensors.args(), subject().context);
  const AttentionResult without_workspace = tensors.read();
  subject().verify(inputs, without_workspace);
  EXPECT_FALSE(without_workspace == split) << "the keys were not split";

  problem.batch_invariant = true;
  EXPECT_FALSE(splits(problem));
  EXPECT_TRUE(subject().run(problem, subject().inputs(problem)) == without_workspace);
}

TEST_P(PortableAttention, TilesThatFillTheGpuAreNotSplit) {
  AttentionCase problem = chunk_over_a_prefix();
  problem.batches = std::int64_t{2} * device_info(context().device).compute_units;
  EXPECT_FALSE(splits(problem));
}

}  // namespace

QK_TEST_EVERY_INSTANCE(PortableAttention, "attention");

}  // namespace quantkernels::test
