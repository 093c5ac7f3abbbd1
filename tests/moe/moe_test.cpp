// moe, on every instance in the build. gemm's own tests cover the edges of its tiles.
#include "reference/moe.hpp"

#include <algorithm>
#include <cmath>

#include "generated/accepted.hpp"
#include "quantkernels/device.hpp"
#include "support/index_error.hpp"
#include "support/trials.hpp"

namespace quantkernels::test {
namespace {

using reference::MoeCase;
using reference::MoeTrial;
using reference::Routing;

/// A build may lack the GEMMs that a layer needs.
bool is_built(const MoeCase& problem, const Context& context) {
  const auto described = [](const reference::TrialTensor& each, bool) { return each.described(); };
  const Plan found = plan(MoeTrial(problem).args(described), context);
  const bool is_foreign = to_string(problem.type).ends_with("fnuz") &&
                          context.device.kind == DeviceKind::gpu &&
                          device_info(context.device).target != "gfx942";
  return found.status != Status::not_built && !is_foreign;
}

HostTensor result_of(const MoeTrial& trial, const Context& context) {
  PlacedTensors tensors(context.device);
  run_guarded(trial.args(tensors.placer()), context);
  return tensors.read_written()[0];
}

class MoeInstance : public InstanceTest {
 protected:
  /// The first recipe for the instance's type that the build has GEMMs for.
  static MoeCase usual() {
    const DType type = instance().types.at("input");
    const bool has_scales = size_of(type) == 1;
    for (const DType weight_type : {type, DType::int4, DType::e2m1, DType::e4m3}) {
      if (weight_type != type && !accepted::gemm::pair(type, weight_type)) continue;
      for (const std::int64_t rows : {128, 1}) {
        const MoeCase problem{.type = type,
                              .block = has_scales ? Dims{1, 128} : Dims{},
                              .weight_type = weight_type,
                              .weight_block = size_of(weight_type) <= 1 ? Dims{rows, 128} : Dims{}};
        if (is_built(problem, context())) return problem;
      }
    }
    skip("the build has no GEMM for this type");
  }
};

TEST_P(MoeInstance, AnyWidthsLayoutAndRouting) {
  MoeCase problem = usual();
  const bool has_nibbles = is_four_bit(problem.weight_type);
  for (const auto& [hidden, intermediate] : {std::pair{64, 192}, {134, 70}, {258, 34}}) {
    for (const Routing routing : {Routing::uneven, Routing::one_expert, Routing::awkward}) {
      SCOPED_TRACE(++problem.seed);
      problem.hidden = hidden - (has_nibbles ? 0 : problem.seed % 2);
      problem.intermediate = intermediate;
      problem.routing = routing;
      problem.top_k = 1 + problem.seed % 5;
      problem.id_type = problem.seed % 2 == 0 ? DType::int32 : DType::int64;
      problem.out_type = output_types()[problem.seed % output_types().size()];
      problem.routing_weight_type = output_types()[problem.seed / 2 % output_types().size()];
      problem.has_bias = problem.seed % 4 == 0;
      const auto arrangement = static_cast<Arrangement>(problem.seed / 3 % (has_nibbles ? 2 : 3));
      check_trial<MoeTrial>(problem, context(), arrangement);
    }
  }
}

TEST_P(MoeInstance, EmptyAxes) {
  for (const auto size : {&MoeCase::tokens, &MoeCase::top_k, &MoeCase::experts, &MoeCase::hidden,
                          &MoeCase::intermediate}) {
    MoeCase problem = usual();
    problem.has_bias = true;
    problem.*size = 0;
    check_trial<MoeTrial>(problem, context());
  }
}

TEST_P(MoeInstance, AnIdOutOfRangeIsRefusedOrMakesItsTokenNan) {
  MoeCase problem = usual();
  problem.id_type = DType::int64;
  MoeTrial trial(problem);
  trial.draw();
  trial.out.contents.fill(0);  // Poison would be NaN already.
  const IndexErrorWord word(context().device);
  const HostTensor good = result_of(trial, word.watching(context()));
  EXPECT_EQ(word.read(), IndexError::none);

  for (const std::int64_t id : {problem.experts, std::int64_t{-2}, std::int64_t{1} << 32}) {
    trial.ids.contents.set_integer(3 * problem.top_k + 1, id);
    if (context().device.kind == DeviceKind::cpu) {
      expect_refused(trial, [](MoeArgs&) {}, Status::invalid,
                     {"expert_ids[3, 1] is " + std::to_string(id), "5 experts"});
      continue;
    }
    const HostTensor got = result_of(trial, word.watching(context()));
    EXPECT_EQ(word.read(), IndexError::expert);
    for (std::int64_t index = 0; index < got.size(); ++index) {
      const double value = got.get(index);
      ASSERT_TRUE(index / problem.hidden == 3 ? std::isnan(value) : value == good.get(index))
          << index;
    }
  }
}

QK_TEST_EVERY_INSTANCE(MoeInstance, "moe");

class Moe : public DeviceTest {
 protected:
  /// A real type for x, whose GEMM the build has.
  static MoeCase plain() {
    for (const DType type : {DType::bf16, DType::fp16, DType::fp32}) {
      if (is_built({.type = type}, context())) return {.type = type};
    }
    skip("the build has no GEMM of a real type");
  }
};

TEST_P(Moe, EveryActivationAndGate) {
  MoeCase problem = plain();
  problem.has_bias = true;
  for (const GateLayout gate : {GateLayout::none, GateLayout::first, GateLayout::interleaved}) {
    for (const Activation activation :
         {Activation::silu, Activation::gelu, Activation::gelu_tanh,
          gate == GateLayout::none ? Activation::none : Activation::clamped_swiglu}) {
      SCOPED_TRACE(std::string(to_string(activation)) + ", " + std::string(to_string(gate)));
      problem.gate = gate;
      problem.activation = activation;
      check_trial<MoeTrial>(problem, context());
    }
  }
}

TEST_P(Moe, ManySlotsAndTheMostExperts) {
  MoeCase problem = plain();
  problem.hidden = problem.intermediate = 8;
  // The last has more than one slot for each of the GPU's sorting threads.
  for (const auto& [tokens, experts] : {std::pair{129, QK_MAX_EXPERTS}, {700, 3}, {4200, 130}}) {
    problem.tokens = tokens;
    problem.experts = experts;
    problem.top_k = 8;
    problem.routing = experts == 130 ? Routing::awkward : Routing::uneven;
    check_trial<MoeTrial>(problem, context());
  }
}

TEST_P(Moe, UnusedExpertsHaveNoEffect) {
  MoeCase problem = plain();
  problem.routing = Routing::awkward;
  MoeTrial trial(problem);
  trial.draw();
  for (HostTensor* weights : {&trial.gate_up.values.contents, &trial.down.values.contents}) {
    const std::int64_t each = weights->size() / problem.experts;
    for (const int expert : {1, 3}) weights->write(expert * each, std::vector<float>(each, NAN));
  }
  expect_passes(trial.check(std::vector{result_of(trial, context())}));
}

TEST_P(Moe, WorkspaceIsProportionalToTheSlots) {
  MoeCase problem = plain();
  problem.experts = 256;
  problem.top_k = 8;
  problem.hidden = 7168;
  problem.intermediate = 2048;
  problem.tokens = 8192;
  const auto described = [](const reference::TrialTensor& each, bool) { return each.described(); };
  const std::size_t bytes = workspace_size(MoeTrial(problem).args(described), context());
  const std::size_t fp32_row = 4 * (problem.hidden + 3 * problem.intermediate);
  EXPECT_LE(bytes, problem.tokens * problem.top_k * fp32_row + (64 << 20));
}

QK_TEST_EVERY_DEVICE(Moe);

struct Recipe {
  const char* name;
  MoeCase problem;
};

std::vector<Recipe> recipes() {
  using enum DType;
  const auto weight_only = [](DType type, const Dims& block, DType scales) {
    return MoeCase{.weight_type = type, .weight_block = block, .scale_type = scales};
  };
  const auto with = [](MoeCase problem, auto option, auto value) {
    problem.*option = value;
    return problem;
  };
  const MoeCase int8_rows{.type = int8, .block = {1, 0}, .weight_block = {1, 0}};
  return {{"bf16", {}},
          {"fp8_tensor", {.type = e4m3, .block = {0, 0}, .weight_block = {0, 0}}},
          {"fp8_blocks_of_tokens",
           {.type = e4m3, .block = {32, 64}, .weight_block = {128, 64}, .tokens = 70}},
          {"fp8_without_scales", {.type = e4m3}},
          {"int8_rows", int8_rows},
          {"int8_rotated", with(int8_rows, &MoeCase::hadamard, 32)},
          {"w8a16", weight_only(e4m3, {128, 128}, fp32)},
          {"awq", with(weight_only(int4, {1, 32}, fp16), &MoeCase::has_zero_points, true)},
          {"gptq", with(weight_only(int4, {1, 128}, bf16), &MoeCase::has_k_order, true)},
          {"mxfp4", weight_only(e2m1, {1, 32}, e8m0)},
          {"nvfp4", with(weight_only(e2m1, {1, 16}, e4m3), &MoeCase::has_tensor_scales, true)},
          {"mxfp8_by_mxfp4",
           {.type = e4m3,
            .block = {1, 32},
            .weight_type = e2m1,
            .weight_block = {1, 32},
            .scale_type = e8m0}},
          {"w4a8",
           {.type = int8,
            .block = {1, 0},
            .weight_type = int4,
            .weight_block = {1, 32},
            .scale_type = bf16}}};
}

class MoeRecipe : public testing::TestWithParam<std::tuple<Recipe, Device>> {};

TEST_P(MoeRecipe, IsWithinItsBound) {
  const auto& [recipe, device] = GetParam();
  skip_unless_present(device);
  if (!is_built(recipe.problem, {.device = device})) skip("the build lacks its GEMMs");
  check_trial<MoeTrial>(recipe.problem, {.device = device});
}

TEST_P(MoeRecipe, BatchInvarianceKeepsEachTokensBits) {
  auto [recipe, device] = GetParam();
  MoeCase& problem = recipe.problem;
  problem.tokens = 70;
  problem.top_k = 1;  // So that one token is one row
  problem.batch_invariant = true;
  skip_unless_present(device);
  if (!is_built(problem, {.device = device})) skip("the build lacks its GEMMs");
  MoeTrial trial(problem);
  trial.draw();
  const HostTensor whole = result_of(trial, {.device = device});
  for (const std::int64_t tokens : {1, 7}) {
    PlacedTensors tensors(device);
    MoeArgs args = trial.args(tensors.placer());
    for (Tensor* each : {&args.x.values, &args.expert_ids, &args.expert_weights, &args.out}) {
      *each = resized(*each, 0, tokens);
    }
    if (args.x.block.size() != 0) {
      args.x.scales = resized(args.x.scales, 0, scales_shape(args.out.shape(), args.x.block)[0]);
    }
    run_guarded(args, {.device = device});
    const HostTensor part = tensors.read_written()[0];
    const std::size_t bytes = tokens * problem.hidden * size_of(problem.out_type);
    EXPECT_TRUE(std::ranges::equal(part.bytes().first(bytes), whole.bytes().first(bytes)));
  }
}

INSTANTIATE_TEST_SUITE_P(, MoeRecipe,
                         testing::Combine(testing::ValuesIn(recipes()),
                                          testing::Values(Device::cpu(), Device::gpu())),
                         [](const auto& test) {
                           return testing::PrintToString(std::get<1>(test.param)) + "_" +
                                  std::get<0>(test.param).name;
                         });

TEST(MoeArguments, Refusals) {
  using Args = MoeArgs;
  skip_unless_enabled(DType::bf16);
  MoeTrial trial({.has_bias = true});
  trial.draw();
  const auto expect = [&](void (*spoil)(Args&), Status status, Fragments fragments) {
    expect_refused(trial, spoil, status, fragments);
  };
  expect([](Args& a) { a.gate = GateLayout::none; }, Status::invalid,
         {"gate_up has shape [5, 320, 96]", "without a gate needs [5, 160, 96]"});
  expect([](Args& a) { a.down = resized(a.down.values, 1, 90); }, Status::invalid,
         {"down has shape [5, 90, 160]", "x [21, 96] needs [5, 96, 160]"});
  expect([](Args& a) { a.down = resized(a.down.values, 0, 1025); }, Status::unsupported,
         {"1025 experts", "at most 1024"});
  expect([](Args& a) { a.expert_ids = resized(a.expert_ids, 0, 20); }, Status::invalid,
         {"expert_ids has shape [20, 2]", "needs [21, 2]"});
  expect([](Args& a) { a.down_bias = resized(a.down_bias, 1, 95); }, Status::invalid,
         {"down_bias has shape [5, 95]", "needs [5, 96]"});
  expect([](Args& a) { a.hadamard = 32; }, Status::unsupported, {"hadamard is 32", "8-bit x"});
  expect([](Args& a) { a.activation = Activation::none; }, Status::invalid,
         {"with x as a and gate_up as b", "gate is set, but activation is none"});
  expect([](Args& a) { a.down = retyped(a.down.values, DType::fp16); }, Status::unsupported,
         {"with the intermediate as a and down as b", "a is bf16 and b is fp16"});

  PlacedTensors tensors(Device::cpu());
  expect_error([&] { run(trial.args(tensors.placer())); }, Status::workspace_too_small,
               {"0 bytes of workspace"});
}

}  // namespace
}  // namespace quantkernels::test
