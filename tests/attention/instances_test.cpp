// Every attention instance in the build, pinned, at the edges of its own tile.
#include <algorithm>
#include <array>

#include "attention/each_instance.hpp"
#include "quantkernels/device.hpp"

namespace quantkernels::test {
namespace {

std::array<std::int64_t, 5> edges_of(std::int64_t tile) {
  return {1, tile - 1, tile, tile + 1, 3 * tile + 5};
}

/// One head, or as many as give the bound enough outputs.
AttentionCase with_lengths(std::int64_t queries, std::int64_t keys, Mask mask) {
  const std::int64_t rows_with_keys =
      mask == Mask::bottom_right ? std::min(queries, keys) : queries;
  return {.queries = queries,
          .keys = keys,
          .heads = rows_with_keys < 32 ? 32 : 1,
          .mask = mask,
          .seed = static_cast<std::uint64_t>(queries * 1000 + keys)};
}

TEST_P(AttentionInstance, OneWholeTile) {
  subject().check(with_lengths(tile("queries"), tile("keys"), Mask::none));
}

TEST_P(AttentionInstance, TileEdges) {
  for (const std::int64_t queries : edges_of(tile("queries"))) {
    for (const std::int64_t keys : edges_of(tile("keys"))) {
      subject().check(with_lengths(queries, keys, Mask::none));
      if (HasFailure()) return;
    }
  }
}

TEST_P(AttentionInstance, CausalTileEdges) {
  const auto queries = edges_of(tile("queries"));
  const auto keys = edges_of(tile("keys"));
  // Each length meets a shorter, a like and a longer one.
  for (const Mask mask : {Mask::bottom_right, Mask::top_left}) {
    for (std::size_t edge = 0; edge < queries.size(); ++edge) {
      for (const std::size_t shift : {0, mask == Mask::top_left ? 2 : 1}) {
        subject().check(
            with_lengths(queries.at(edge), keys.at((edge + shift) % keys.size()), mask));
        if (HasFailure()) return;
      }
    }
  }
}

// On random data, one key too many or too few among hundreds is within FP8's bound. Here each query
// points at the last key that it sees and at the first that it must not.
TEST_P(AttentionInstance, MaskIsExactToOneKey) {
  for (const Mask mask : {Mask::bottom_right, Mask::top_left}) {
    AttentionCase problem = ragged();
    problem.heads = 1;
    problem.mask = mask;
    problem.q = problem.k = {};
    AttentionInputs inputs = subject().inputs(problem);
    const reference::SequenceTokens sequence = inputs.sequence(0);
    const std::int64_t size = subject().head_size;
    std::vector<double> seen(size);
    std::vector<double> hidden(size);
    for (std::int64_t query = 0; query < problem.queries; ++query) {
      const std::int64_t end = inputs.visible_keys(sequence, query).end;
      inputs.read_key(sequence, std::max<std::int64_t>(end - 1, 0), 0, seen);
      inputs.read_key(sequence, std::min(end, problem.keys - 1), 0, hidden);
      const HostTensor& scales = inputs.q.scales;
      const double scale = scales.is_present() ? scales.get(inputs.q.scale_index(query * size)) : 1;
      for (std::int64_t i = 0; i < size; ++i) {
        inputs.q.values.set(query * size + i, static_cast<float>((seen[i] + hidden[i]) / scale));
      }
    }
    subject().check(problem, inputs);
  }
}

// With every logit far below zero, a zero key that pads the last tile would take all the weight.
TEST_P(AttentionInstance, PaddingKeysHaveNoWeight) {
  for (const std::int64_t keys : {tile("keys") - 1, 2 * tile("keys") - 1}) {
    subject().check({.queries = 64,
                     .keys = keys,
                     .q = {.mean = 1, .spread = 0.5},
                     .k = {.mean = -1, .spread = 0.5}});
  }
}

TEST_P(AttentionInstance, BatchesAndGroupedHeads) {
  for (const auto& [heads, kv_heads] : {std::pair{3, 3}, {6, 2}, {5, 1}}) {
    subject().check({.batches = 2,
                     .queries = 70,
                     .keys = tile("keys") + 9,
                     .heads = heads,
                     .kv_heads = kv_heads,
                     .mask = kv_heads == 2 ? Mask::bottom_right : Mask::none});
  }
}

TEST_P(AttentionInstance, OutputTypesWithoutLse) {
  for (const DType out_type : output_types()) {
    AttentionCase problem = ragged();
    problem.heads = 1;
    problem.out_type = out_type;
    problem.has_lse = false;
    problem.placement = Placement::padded;
    subject().check(problem);
  }
}

TEST_P(AttentionInstance, Layouts) {
  for (const Placement placement : {Placement::padded, Placement::heads_first, Placement::tight}) {
    subject().check({.batches = 2,
                     .queries = 67,
                     .keys = tile("keys") + 3,
                     .heads = 2,
                     .kv_heads = 2,
                     .out_type = output_types().back(),
                     .placement = placement});
  }
}

TEST_P(AttentionInstance, SmallerHeadAndValueSizes) {
  const std::int64_t head = largest_head_size();
  const std::int64_t value = largest_value_size();
  for (const auto& [head_size, value_size] :
       {std::pair{head, value / 2}, {head / 2, value}, {head - 16, value - 16}, {16L, 16L}}) {
    subject().check({.queries = 67,
                     .keys = tile("keys") + 3,
                     .head_size = head_size,
                     .value_size = value_size,
                     .placement = head_size == value_size ? Placement::tight : Placement::padded});
  }
}

TEST_P(AttentionInstance, OddSizesInAlignedRows) {
  for (const DType out_type : output_types()) {
    AttentionCase problem{.queries = 67,
                          .keys = tile("keys") + 3,
                          .head_size = largest_head_size() - (is_packed() ? 16 : 3),
                          .value_size = largest_value_size() - 12,
                          .out_type = out_type,
                          .placement = Placement::padded};
    subject().check(problem);
    problem.value_size = largest_value_size() - 5;
    check_or_expect_refusal(problem);
  }
}

TEST_P(AttentionInstance, UnalignedPointersAndStrides) {
  for (const DType out_type : output_types()) {
    check_or_expect_refusal({.queries = 67,
                             .keys = tile("keys") + 3,
                             .out_type = out_type,
                             .placement = Placement::unaligned});
  }
  check_or_expect_refusal(
      {.queries = 67, .head_size = 13, .value_size = 11, .placement = Placement::tight});
}

TEST_P(AttentionInstance, NoKeys) { check_or_expect_refusal({.keys = 0}); }

TEST_P(AttentionInstance, SoftmaxScales) {
  subject().check({.queries = 67, .softmax_scale = 0.03F});
  for (const float scale : {0.0F, -0.07F}) {
    const AttentionCase problem{.queries = 67, .mask = Mask::bottom_right, .softmax_scale = scale};
    instance().kernel.ends_with("adjusting") || is_packed() ? subject().check(problem)
                                                            : check_or_expect_refusal(problem);
  }
}

TEST_P(AttentionInstance, RefusesALargerHeadSizeThanItsTile) {
  if (largest_head_size() == 256) skip("the instance takes every head size");
  const std::int64_t head = largest_head_size();
  const std::int64_t value = largest_value_size();
  for (const auto& [head_size, value_size] : {std::pair{head + 16, value}, {head, value + 16}}) {
    const AttentionCase problem{.head_size = head_size, .value_size = value_size};
    const AttentionTensors tensors = subject().tensors(problem, subject().inputs(problem));
    EXPECT_EQ(plan(tensors.args(), context()).status, Status::unsupported) << problem;
  }
}

TEST_P(AttentionInstance, MixedScalings) {
  using enum Scaling;
  if (subject().scaling == none) skip("the instance takes no scales");
  const Scaling finest = subject().scaling == block ? block : batch_and_head;
  for (const auto& [q, k, v] : {std::array{finest, finest, finest},
                                {finest, none, head},
                                {tensor, finest, none},
                                {none, head, finest},
                                {batch_and_head, tensor, finest}}) {
    // Of mixed types, k alone is sure to have scales.
    if (subject().value_type != DType::none && k != finest) continue;
    subject().check({.batches = 2,
                     .queries = 131,
                     .keys = 150,
                     .heads = 4,
                     .kv_heads = 2,
                     .placement = q == none ? Placement::heads_first : Placement::padded,
                     .q_scaling = q,
                     .k_scaling = k,
                     .v_scaling = v});
  }
}

TEST_P(AttentionInstance, ScalesThatDifferWidely) {
  if (subject().scaling == Scaling::none) skip("the instance takes no scales");
  const Scaling scaling = std::max(subject().scaling, Scaling::head);
  for (const Mask mask : {Mask::none, Mask::top_left}) {
    subject().check({.queries = 384,
                     .keys = 640,
                     .kv_heads = 2,
                     .mask = mask,
                     .q_scaling = scaling,
                     .k_scaling = scaling,
                     .v_scaling = scaling,
                     .q = {.spread = 0.7F, .size_octaves = 1},
                     .k = {.spread = 0.7F, .size_octaves = 1},
                     .v = {.size_octaves = 20}});
  }
}

// A persistent kernel's blocks then take several tiles each, of different lengths. Under a mask it
// may pair them, so they come in an odd number and in an even one.
TEST_P(AttentionInstance, MoreTilesThanComputeUnits) {
  const std::int64_t units = device_info(context().device).compute_units;
  for (const auto& [mask, whole_tiles] :
       {std::pair{Mask::none, 2}, {Mask::bottom_right, 2}, {Mask::top_left, 1}}) {
    const AttentionCase problem{.batches = units / 8 + 1,
                                .queries = whole_tiles * tile("queries") + 16,
                                .keys = tile("keys") + 40,
                                .heads = 6,
                                .kv_heads = 2,
                                .mask = mask};
    SCOPED_TRACE(testing::Message() << problem);
    const AttentionInputs inputs = subject().inputs(problem);
    const AttentionResult result = subject().run(problem, inputs);
    subject().verify(inputs, result);
    EXPECT_TRUE(subject().run(problem, inputs) == result) << "a second run gave other bits";
  }
}

TEST_P(AttentionInstance, ManyKeyTiles) {
  subject().check({.queries = 64, .keys = 4099, .heads = 1, .mask = Mask::bottom_right});
}

}  // namespace

QK_TEST_EVERY_INSTANCE(AttentionInstance, "attention");

}  // namespace quantkernels::test
