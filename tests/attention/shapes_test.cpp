// Any shape and any layout runs, whichever instance it goes to.
#include <algorithm>
#include <array>
#include <cmath>

#include "attention/default_choice.hpp"

namespace quantkernels::test {
namespace {

TEST_P(Attention, CausalIsAlignedBottomRight) {
  for (const auto& [queries, keys, head_size] :
       {std::array{3, 128, 128}, {257, 391, 64}, {130, 130, 256}, {65, 200, 72}}) {
    subject().check({.batches = 2,
                     .queries = queries,
                     .keys = keys,
                     .heads = 4,
                     .kv_heads = 2,
                     .head_size = head_size,
                     .mask = Mask::bottom_right});
  }
}

TEST_P(Attention, RowsThatSeeNoKeyGiveZero) {
  const AttentionCase problem{.queries = 5, .keys = 2, .kv_heads = 2, .mask = Mask::bottom_right};
  const auto [out, lse] = subject().run(problem, subject().inputs(problem));
  for (std::int64_t index = 0; index < out.size(); ++index) {
    const Dims at = out.position_of(index);
    const double row_lse = lse.at({0, at[2], at[1]});
    if (at[1] < 3) {
      ASSERT_EQ(out.get(index), 0);
      ASSERT_EQ(row_lse, -INFINITY);
    } else {
      ASSERT_TRUE(std::isfinite(out.get(index)) && std::isfinite(row_lse));
    }
  }
}

TEST_P(Attention, NoKeys) {
  for (const Mask mask : {Mask::none, Mask::bottom_right, Mask::top_left}) {
    subject().check({.batches = 2, .keys = 0, .mask = mask, .out_type = output_types().back()});
  }
}

TEST_P(Attention, EmptyTensors) {
  subject().check({.batches = 0});
  subject().check({.queries = 0});
  subject().check({.queries = 0, .keys = 0});
  subject().check({.heads = 0});
  subject().check({.heads = 0, .kv_heads = 0});
}

TEST_P(Attention, OneQueryAsInDecoding) {
  subject().check({.batches = 3,
                   .queries = 1,
                   .keys = 2500,
                   .heads = 16,
                   .kv_heads = 2,
                   .mask = Mask::bottom_right});
}

TEST_P(Attention, AnyHeadSize) {
  for (const int size : {1, 2, 3, 7, 8, 17, 31, 40, 63, 65, 80, 96, 127, 129, 192, 200, 255, 256}) {
    const std::int64_t heads = 64 / size + 1;
    subject().check(
        {.queries = 17, .keys = 131, .heads = heads, .kv_heads = heads, .head_size = size});
  }
}

TEST_P(Attention, ValueSizeDiffersFromHeadSize) {
  for (const auto& [head_size, value_size] :
       {std::pair{64, 32}, {1, 64}, {192, 128}, {64, 256}, {256, 17}, {33, 130}}) {
    subject().check({.queries = 67, .head_size = head_size, .value_size = value_size});
  }
}

TEST_P(Attention, SlicesOfOneFusedTensor) {
  const AttentionCase problem{.batches = 2,
                              .queries = 150,
                              .keys = 150,
                              .heads = 4,
                              .kv_heads = 2,
                              .mask = Mask::bottom_right};
  const AttentionInputs inputs = subject().inputs(problem);
  const std::int64_t head_bytes = subject().head_size * size_of(subject().type);

  HostTensor fused(subject().type, {2, 150, 4 + 2 + 2, subject().head_size});
  auto next = fused.bytes().begin();
  for (std::int64_t token = 0; token < 2 * 150; ++token) {
    for (const HostOperand* part : {&inputs.q, &inputs.k, &inputs.v}) {
      const std::int64_t bytes = part->values.shape()[2] * head_bytes;
      next = std::copy_n(part->values.bytes().begin() + token * bytes, bytes, next);
    }
  }
  const DeviceTensor qkv(device(), fused);
  const AttentionTensors tensors = subject().tensors(problem, inputs);
  AttentionArgs args = tensors.args();
  const auto* slice = static_cast<const std::byte*>(qkv.view().data());
  for (Operand* part : {&args.q, &args.k, &args.v}) {
    part->values = {slice, subject().type, part->values.shape(), qkv.view().strides()};
    slice += part->values.shape()[2] * head_bytes;
  }
  subject().run(args);
  subject().verify(inputs, tensors.read());
  EXPECT_TRUE(qkv.is_unchanged());
}

TEST_P(Attention, EveryPlacement) {
  for (const Placement placement :
       {Placement::padded, Placement::heads_first, Placement::unaligned, Placement::tight}) {
    subject().check({.batches = 2, .heads = 4, .kv_heads = 2, .placement = placement});
  }
}

TEST_P(Attention, OneUnalignedTensorAmongAlignedOnes) {
  const AttentionCase problem{.out_type = output_types().back(), .placement = Placement::dense};
  const AttentionInputs inputs = subject().inputs(problem);
  for (const char name : {'q', 'k', 'v', 'o'}) {
    SCOPED_TRACE(name);
    AttentionTensors tensors = subject().tensors(problem, inputs);
    if (name == 'q') tensors.q = {device(), inputs.q, {.offset = 3}};
    if (name == 'k') tensors.k = {device(), inputs.k, {.offset = 3}};
    if (name == 'v') tensors.v = {device(), inputs.v, {.offset = 3}};
    if (name == 'o') tensors.out = {device(), problem.out_type, inputs.out_shape(), {.offset = 3}};
    subject().run(tensors.args());
    subject().verify(inputs, tensors.read());
  }
}

TEST_P(Attention, KeysSharedByEveryBatchThroughAZeroStride) {
  const AttentionCase problem{.batches = 3};
  AttentionInputs inputs = subject().inputs(problem);
  AttentionTensors tensors = subject().tensors(problem, inputs);
  for (const auto& [host, placed] : {std::pair{&inputs.k, &tensors.k}, {&inputs.v, &tensors.v}}) {
    Dims strides = host->values.view().strides();
    strides[0] = 0;
    placed->values = {device(), host->values, {strides}};
    host->values = placed->values.read();
  }
  subject().run(tensors.args());
  subject().verify(inputs, tensors.read());
}

/// Strides that put the last index of one axis more than 2^32 elements from the first.
Layout far_apart(const Dims& shape, int axis, Placement placement) {
  Dims strides = Tensor(nullptr, DType::fp32, shape).strides();
  strides[axis] = ((std::int64_t{1} << 32) / (shape[axis] - 1) / 16 + 1) * 16;
  // Beyond the other axes' reach, so that an offset that wraps lands on no element.
  strides[axis] += shape.product();
  return {strides, placement == Placement::unaligned ? 1 : 0};
}

TEST_P(Attention, OffsetsPastTwoToThe32) {
  const AttentionCase problem{
      .batches = 2, .queries = 34, .keys = 34, .kv_heads = 2, .out_type = output_types().back()};
  const AttentionInputs inputs = subject().inputs(problem);
  for (const int axis : {0, 1, 2}) {
    const Layout layout = far_apart(inputs.out_shape(), axis, subject().placement);
    for (const char name : {'q', 'k', 'v', 'o'}) {
      SCOPED_TRACE(testing::Message() << name << " along axis " << axis);
      AttentionTensors tensors = subject().tensors(problem, inputs);
      try {
        if (name == 'q') tensors.q = {device(), inputs.q, layout};
        if (name == 'k') tensors.k = {device(), inputs.k, layout};
        if (name == 'v') tensors.v = {device(), inputs.v, layout};
        if (name == 'o') tensors.out = {device(), problem.out_type, inputs.out_shape(), layout};
      } catch (const Error& error) {
        skip(error.what());
      }
      subject().run(tensors.args());
      subject().verify(inputs, tensors.read());
    }
  }
}

AttentionCase random_case(std::uint64_t seed, Scaling finest) {
  reference::Random random(seed);
  const auto size = [&] {
    return random.coin() ? 32 * random.between(1, 8) : random.between(32, 256);
  };
  const auto any_up_to = [&]<class Enum>(Enum last) {
    return static_cast<Enum>(random.between(0, static_cast<std::int64_t>(last)));
  };
  const std::int64_t kv_heads = random.between(1, 3);
  AttentionCase problem{.batches = random.between(1, 2),
                        .queries = random.between(1, random.coin() ? 20 : 200),
                        .keys = random.between(1, random.coin() ? 20 : 400),
                        .heads = kv_heads * random.between(1, 3),
                        .kv_heads = kv_heads,
                        .head_size = size(),
                        .value_size = random.coin() ? size() : 0,
                        .mask = any_up_to(Mask::top_left),
                        .out_type = random.among(output_types()),
                        .has_lse = random.coin(),
                        .placement = any_up_to(Placement::tight),
                        .seed = seed};
  if (random.coin())
    problem.softmax_scale = (0.5 + 2 * random.fraction()) / std::sqrt(problem.head_size);
  if (finest != Scaling::none) {
    const Scaling limit = std::max(finest, Scaling::batch_and_head);
    (random.coin() ? problem.q_scaling : problem.k_scaling) = any_up_to(limit);
  }
  while (problem.batches * problem.heads * std::min(problem.queries, problem.keys) * 32 <
         reference::outputs_per_measure) {
    ++problem.batches;
  }
  return problem;
}

// A persistent block looks several tiles ahead, and its last rounds follow another order.
TEST_P(Attention, ManyRoundsOfTiles) {
  if (device().kind == DeviceKind::cpu) skip("the CPU has no persistent blocks");
  skip_if_simulated(device());
  AttentionCase problem{.batches = 61,
                        .queries = 150,
                        .keys = 150,
                        .heads = 35,
                        .kv_heads = 7,
                        .head_size = 16,
                        .mask = Mask::bottom_right};
  subject().check(problem);

  problem.packs_queries = problem.packs_keys = true;
  for (std::int64_t sequence = 0; sequence < 90; ++sequence) {
    problem.query_lengths.push_back(sequence * 37 % 211);
  }
  problem.key_lengths = problem.query_lengths;
  subject().check(problem);
}

TEST_P(Attention, RandomProblems) {
  reference::Random seeds(std::hash<std::string>{}(testing::PrintToString(subject())));
  for (int round = 0; round < 20 && !HasFailure(); ++round) {
    subject().check(random_case(seeds.bits(), subject().scaling));
  }
}

}  // namespace
}  // namespace quantkernels::test
