// attention_backward, on every instance in the build. The Python tests compare it with autograd.
#include <algorithm>
#include <limits>

#include "attention/harness.hpp"
#include "reference/attention_backward.hpp"
#include "support/index_error.hpp"
#include "support/refusals.hpp"

namespace quantkernels::test {
namespace {

using reference::BackwardInputs;
using reference::Gradients;
using reference::Random;

/// In float64, and then rounded. The rows in no sequence are NaN.
BackwardInputs forward_results(const AttentionInputs& inputs, DType out_type) {
  BackwardInputs results{{out_type, inputs.out_shape()}, {DType::fp32, inputs.lse_shape()}, {}};
  results.out.fill(NAN);
  results.lse.fill(NAN);
  const bool is_varlen = inputs.cu_seqlens_q.is_present();
  const reference::AttentionReference exact(inputs);
  for (const auto& [sequence, head, first_query, rows] : exact.runs()) {
    std::int64_t token = sequence.queries.begin + first_query;
    for (const auto& row : rows) {
      const Dims first = is_varlen ? Dims{token, head, 0} : Dims{sequence.index, token, head, 0};
      results.out.write(results.out.index_of(first),
                        std::vector<float>(row.out.begin(), row.out.end()));
      results.lse.set_at(is_varlen ? Dims{head, token} : Dims{sequence.index, head, token},
                         row.lse);
      ++token;
    }
  }
  return results;
}

/// A call's tensors on a device.
struct Backward {
  Backward(const AttentionCase& problem, const AttentionInputs& inputs, Device device)
      : forward(device, inputs, problem.out_type, true,
                problem.placement.value_or(Placement::dense)) {
    given = forward_results(inputs, problem.out_type);
    given.grad_out = reference::random_tensor(problem.type, given.out.shape(), problem.seed + 1);
    if (problem.seed % 3 == 1)
      given.grad_lse = reference::random_tensor(DType::fp32, given.lse.shape(), 2);

    const auto like = [&](const DeviceTensor& tensor) {
      const Tensor& view = tensor.view();
      return Layout{view.strides(), problem.placement == Placement::unaligned ? 1 : 0};
    };
    const auto gradient_of = [&](const DeviceOperand& operand) {
      return DeviceTensor(device, problem.type, operand.values.view().shape(),
                          like(operand.values));
    };
    forward.out = {device, given.out, like(forward.out)};
    forward.lse = {device, given.lse, like(forward.lse)};
    grad_out = {device, given.grad_out, like(forward.out)};
    grad_lse = {device, given.grad_lse};
    grad_q = gradient_of(forward.q);
    grad_k = gradient_of(forward.k);
    grad_v = gradient_of(forward.v);
    if (problem.has_sinks) grad_sinks = {device, DType::fp32, {problem.heads}};
    if (problem.bias_axes.ends_with("qk")) {
      const Dims& shape = inputs.bias.shape();
      const auto size = [&](char axis, std::int64_t whole) {
        return problem.bias_axes.find(axis) != std::string::npos ? whole : 1;
      };
      grad_bias = {
          device, HostTensor(DType::fp32, {size('b', problem.sequences()), size('h', problem.heads),
                                           shape[shape.size() - 2], shape[shape.size() - 1]})};
    }
  }

  AttentionBackwardArgs args() const {
    AttentionBackwardArgs args = reference::backward_args(forward.args());
    args.grad_out = grad_out.view();
    args.grad_lse = grad_lse.view();
    args.grad_q = grad_q.view();
    args.grad_k = grad_k.view();
    args.grad_v = grad_v.view();
    args.grad_sinks = grad_sinks.view();
    args.grad_bias = grad_bias.view();
    return args;
  }

  Gradients gradients(const Context& context) const {
    run_guarded(args(), context);
    forward.read();
    EXPECT_TRUE(forward.out.is_unchanged() && forward.lse.is_unchanged() &&
                grad_out.is_unchanged());
    return {grad_q.read(), grad_k.read(), grad_v.read(), grad_sinks.read(), grad_bias.read()};
  }

  BackwardInputs given;
  AttentionTensors forward;
  DeviceTensor grad_out, grad_lse, grad_q, grad_k, grad_v, grad_sinks, grad_bias;
};

std::int64_t unwritten_rows(const HostTensor& gradient) {
  const std::int64_t bytes =
      gradient.shape()[gradient.shape().size() - 1] * size_of(gradient.dtype());
  std::int64_t count = 0;
  for (std::int64_t first = 0; first < std::ssize(gradient.bytes()); first += bytes) {
    count += std::ranges::count(gradient.bytes().subspan(first, bytes), poison) == bytes ? 1 : 0;
  }
  return count;
}

/// Of 20 queries among 150 keys of size 32.
void expect_even_shares(const Backward& call, const HostTensor& grad_v) {
  for (std::int64_t column = 0; column < 32; ++column) {
    double sum = 0;
    for (std::int64_t row = 0; row < 20; ++row) sum += call.given.grad_out.get(row * 32 + column);
    ASSERT_NEAR(grad_v.get(149 * 32 + column), sum / 150, 1e-3);
  }
}

class AttentionBackwardInstance : public InstanceTest {
 protected:
  static int tile(const char* field, int otherwise) {
    return instance().tile.contains(field) ? instance().tile.at(field) : otherwise;
  }

  static AttentionCase complete(AttentionCase problem) {
    problem.type = instance().types.at("input");
    if (instance().kernel == "hopper") problem.out_type = problem.type;
    if (problem.head_size == 0) {
      problem.head_size = tile("head_size", 64);
      problem.value_size = tile("value_size", 64);
    }
    return problem;
  }

  /// Only Hopper's kernel may refuse, and then another must take the call.
  static bool is_left_to_another(const Backward& call) {
    if (instance().kernel != "hopper" || plan(call.args(), context())) return false;
    const Plan unpinned = plan(call.args(), {.device = context().device});
    EXPECT_TRUE(unpinned || unpinned.status == Status::not_built) << unpinned.refusal;
    return true;
  }

  /// Returns whether the instance ran.
  static bool check(const AttentionCase& given) {
    const AttentionCase problem = complete(given);
    SCOPED_TRACE(testing::PrintToString(problem));
    const AttentionInputs inputs = draw_inputs(problem);
    const Backward call(problem, inputs, context().device);
    if (is_left_to_another(call)) return false;
    const Gradients got = call.gradients(context());
    const reference::Accuracy accuracy = compare_gradients(inputs, call.given, got);
    EXPECT_TRUE(accuracy.passes()) << accuracy.describe();

    std::int64_t queries = 0;
    std::int64_t keys = 0;
    for (std::int64_t index = 0; index < problem.sequences(); ++index) {
      queries += problem.queries_of(index) * problem.heads;
      keys += problem.keys_of(index) * problem.kv_heads;
    }
    EXPECT_EQ(unwritten_rows(got.q), got.q.size() / problem.head_size - queries);
    EXPECT_EQ(unwritten_rows(got.k), got.k.size() / problem.head_size - keys);
    EXPECT_EQ(unwritten_rows(got.v), got.k.size() / problem.head_size - keys);
    return true;
  }
};

TEST_P(AttentionBackwardInstance, TileEdges) {
  const std::int64_t queries = tile("queries", 96);
  const std::int64_t keys = tile("keys", 128);
  EXPECT_TRUE(check({.queries = queries, .keys = keys, .heads = 1, .placement = Placement::tight}));
  check({.queries = queries + 1,
         .keys = 2 * keys - 1,
         .mask = Mask::top_left,
         .placement = Placement::padded});
  EXPECT_TRUE(check({.queries = queries - 1,
                     .keys = keys + 1,
                     .mask = Mask::bottom_right,
                     .placement = Placement::tight}));
}

TEST_P(AttentionBackwardInstance, SeededDrawsOfEveryOption) {
  for (std::uint64_t seed = 0; seed < 32; ++seed) {
    Random random(seed);
    const auto lengths = [&] {
      return std::vector{random.between(20, 200), random.among<std::int64_t>({0, 1, 33}),
                         random.between(8, 40)};
    };
    AttentionCase problem{.batches = 3,
                          .queries = lengths()[0],
                          .keys = lengths()[0],
                          .heads = random.among({2, 4}),
                          .kv_heads = random.between(1, 2),
                          .head_size = random.among({24, 33, 64}),
                          .value_size = random.among({17, 40, 64}),
                          .mask = random.among({Mask::none, Mask::bottom_right, Mask::top_left}),
                          .softcap = random.among({0.0F, 0.0F, 2.0F}),
                          .bias_axes = random.among({"", "", "k", "qk", "hqk", "bqk", "bhqk"}),
                          .bias_hides = random.coin(),
                          .alibi = random.among({Scaling::none, Scaling::none, Scaling::head}),
                          .has_sinks = random.coin(),
                          .dropout_percent = random.among({0, 0, 30}),
                          .out_type = random.coin() ? DType::fp32 : instance().types.at("input"),
                          .placement = static_cast<Placement>(random.between(0, 4)),
                          .seed = seed};
    if (random.coin()) problem.window = {random.between(5, 40), random.between(-1, 9)};
    if (random.between(0, 3) == 0) problem.chunk_size = random.between(9, 40);
    if (random.coin()) problem.softmax_scale = random.among({0.11F, -0.2F});
    if (random.coin()) {
      problem.query_lengths = lengths();
      problem.key_lengths = lengths();
      problem.packs_keys = random.coin();
      problem.pads_queries = !problem.packs_keys && random.coin();
      problem.spare_tokens = 3;
      problem.index_type = random.among({DType::int32, DType::int64});
    }
    if (random.between(0, 3) == 0) problem.left_padding = {5, 0, 3};
    check(problem);
  }
}

// What training mostly is, at lengths of several tiles. Hopper's kernel must take it all.
TEST_P(AttentionBackwardInstance, SeededMasksAndLengths) {
  if (instance().kernel != "hopper") skip("the draws of every option cover its smaller tiles");
  for (std::uint64_t seed = 0; seed < 24 && !HasFailure(); ++seed) {
    Random random(seed);
    const auto lengths = [&] {
      return std::vector{random.between(100, 420), random.among<std::int64_t>({0, 1, 128}),
                         random.between(8, 140)};
    };
    AttentionCase problem{.batches = 3,
                          .queries = lengths()[0],
                          .keys = lengths()[0],
                          .heads = random.among({2, 4}),
                          .kv_heads = random.between(1, 2),
                          .head_size = tile("head_size", 0) - random.among({0, 24}),
                          .value_size = tile("value_size", 0) - random.among({0, 8}),
                          .mask = random.among({Mask::none, Mask::bottom_right, Mask::top_left}),
                          .has_sinks = random.coin(),
                          .placement = random.among({Placement::dense, Placement::tight}),
                          .seed = seed};
    if (random.coin()) problem.window = {random.between(5, 300), random.between(-1, 9)};
    if (random.coin()) {
      problem.query_lengths = lengths();
      problem.key_lengths = lengths();
      problem.packs_keys = random.coin();
      problem.pads_queries = !problem.packs_keys && random.coin();
      problem.spare_tokens = 3;
    }
    if (random.between(0, 2) == 0) problem.left_padding = {random.between(1, 99), 0, 3};
    EXPECT_TRUE(check(problem));
  }
  EXPECT_TRUE(check({.batches = 40, .queries = 70, .keys = 40, .heads = 9, .kv_heads = 9}));
}

// The keys are all the same, so P is even, and the logits too large for an LSE to hold log(keys).
TEST_P(AttentionBackwardInstance, HugeLogitsShareTheirGradientEvenly) {
  const AttentionCase problem = complete({.queries = 20, .keys = 150, .heads = 1, .head_size = 32});
  AttentionInputs inputs = draw_inputs(problem);
  inputs.k.values.fill(4096);
  for (std::int64_t at = 0; at < 10L * 32; ++at)
    inputs.q.values.set(at, inputs.q.values.get(at) * 4096);
  for (std::int64_t at = 10L * 32; at < 20L * 32; ++at) inputs.q.values.set(at, 0);
  const Backward call(problem, inputs, context().device);
  expect_even_shares(call, call.gradients(context()).v);
}

// A whole tile of such rows would reach far outside any allocation.
TEST_P(AttentionBackwardInstance, AFewTokensThatLieFarApart) {
  if (instance().kernel != "hopper") skip("only TMA forms addresses for rows out of bounds");
  EXPECT_TRUE(
      check({.queries = 2, .keys = 3, .heads = 16'384, .kv_heads = 16'384, .head_size = 64}));
}

TEST_P(AttentionBackwardInstance, WithoutQueriesOrKeysTheGradientsAreZero) {
  check({.queries = 0, .keys = 20, .has_sinks = true});
  check({.queries = 20, .keys = 0, .has_sinks = true});
  check({.batches = 0, .has_sinks = true});
}

TEST_P(AttentionBackwardInstance, ManyShortSequencesWithoutABound) {
  const std::vector<std::int64_t> lengths{9, 0, 70, 12, 64, 31, 0, 17};
  EXPECT_TRUE(check({.query_lengths = lengths,
                     .key_lengths = lengths,
                     .heads = 1,
                     .head_size = 32,
                     .packs_keys = true,
                     .max_seqlen_q = 0,
                     .max_seqlen_k = 0}));
}

// Their LSE, which comes from this device's own forward pass, is too large to hold log(keys).
TEST_P(AttentionBackwardInstance, RowsThatAFiniteBiasMasksWhollyShareTheirGradientEvenly) {
  const AttentionCase problem =
      complete({.queries = 20, .keys = 150, .heads = 1, .head_size = 32, .bias_axes = "k"});
  for (const float mask : {-1e25F, std::numeric_limits<float>::lowest()}) {
    AttentionInputs inputs = draw_inputs(problem);
    inputs.bias.fill(mask);
    Backward call(problem, inputs, context().device);
    const AttentionTensors forward(context().device, inputs);
    const Context unpinned{.device = context().device};
    skip_if_left_out(plan(forward.args(), unpinned), {problem.type});
    run_guarded(forward.args(), unpinned);
    call.forward.lse = {context().device, forward.read().lse};
    if (is_left_to_another(call)) skip("the instance takes no bias");
    expect_even_shares(call, call.gradients(context()).v);
  }
}

TEST_P(AttentionBackwardInstance, ABadLengthIsRefusedOrMakesTheGradientsNan) {
  const AttentionCase problem = complete(
      {.query_lengths = {20, 30}, .key_lengths = {20, 30}, .head_size = 16, .packs_keys = true});
  Backward call(problem, draw_inputs(problem), context().device);
  const DeviceTensor starts(context().device, reference::tensor_of(std::vector{0, 20, 51}));
  call.forward.options.cu_seqlens_k = starts.view();
  if (context().device.kind == DeviceKind::cpu) {
    expect_error([&] { call.gradients(context()); }, Status::invalid, {"cu_seqlens_k"});
    EXPECT_TRUE(call.grad_q.is_unchanged() && call.grad_k.is_unchanged());
    return;
  }
  const IndexErrorWord word(context().device);
  const Gradients got = call.gradients(word.watching(context()));
  EXPECT_EQ(word.read(), IndexError::sequence);
  for (const HostTensor& gradient : {got.q, got.k, got.v}) {
    EXPECT_EQ(unwritten_rows(gradient), 0);
    EXPECT_TRUE(std::ranges::all_of(floats_of(gradient), [](float x) { return std::isnan(x); }));
  }
}

QK_TEST_EVERY_INSTANCE(AttentionBackwardInstance, "attention_backward");

// One thread takes whole GQA groups, and seven take the queries and the keys apart.
TEST(AttentionBackward, TheCpusBitsDoNotDependOnItsThreads) {
  skip_unless_enabled(DType::fp32);
  const AttentionCase problem{.queries = 500,
                              .keys = 450,
                              .head_size = 40,
                              .left_padding = {7},
                              .mask = Mask::bottom_right,
                              .window = Window{301, -1},
                              .type = DType::fp32};
  const AttentionInputs inputs = draw_inputs(problem);
  const Gradients one = Backward(problem, inputs, Device::cpu()).gradients({.threads = 1});
  const Gradients many = Backward(problem, inputs, Device::cpu()).gradients({.threads = 7});
  EXPECT_TRUE(one.q == many.q && one.k == many.k && one.v == many.v);
}

TEST(AttentionBackward, Refusals) {
  skip_unless_enabled(DType::fp32);
  using Args = AttentionBackwardArgs;
  const AttentionCase problem{
      .queries = 9, .keys = 11, .head_size = 8, .bias_axes = "qk", .type = DType::fp32};
  const Backward call(problem, draw_inputs(problem), Device::cpu());
  const auto expect = [&](void (*spoil)(Args&), Status status, Fragments fragments) {
    Args args = call.args();
    spoil(args);
    expect_error([&] { run_guarded(args, {}); }, status, fragments);
    EXPECT_TRUE(call.grad_q.is_unchanged());
  };
  expect([](Args& a) { a.lse = {}; }, Status::invalid, {"lse is missing"});
  expect([](Args& a) { a.grad_k = a.grad_q; }, Status::invalid,
         {"grad_k has shape [1, 9, 2, 8]", "k needs"});
  expect([](Args& a) { a.grad_out = retyped(a.grad_out, DType::bf16); }, Status::unsupported,
         {"grad_out is bf16", "use fp32"});
  expect([](Args& a) { a.q = retyped(a.q, DType::e4m3); }, Status::unsupported, {"q is e4m3"});
  expect([](Args& a) { a.grad_v = a.v; }, Status::invalid, {"grad_v", "overlaps v"});
  expect([](Args& a) { a.grad_sinks = a.lse; }, Status::invalid,
         {"grad_sinks is set, but sinks is missing"});
  expect([](Args& a) { a.grad_bias = a.grad_q; }, Status::invalid,
         {"needs [1 or 1, 2 or 1, 9, 11]"});
  expect([](Args& a) { a.dropout.mask = retyped(a.q, DType::int8); }, Status::unsupported,
         {"dropout.mask"});
}

}  // namespace
}  // namespace quantkernels::test
