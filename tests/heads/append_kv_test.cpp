// append_kv, on every instance in the build.
#include "reference/append_kv.hpp"

#include <cmath>
#include <tuple>

#include "reference/random.hpp"
#include "support/index_error.hpp"
#include "support/trials.hpp"

namespace quantkernels::test {
namespace {

using reference::AppendCase;
using reference::AppendTrial;

class AppendKvInstance : public InstanceTest {
 protected:
  static AppendCase usual() {
    const auto& types = instance().types;
    const DType type = types.at("input");
    const DType codes = types.contains("codes") ? types.at("codes") : type;
    return {.type = type, .key_type = codes, .value_type = codes, .query_type = codes};
  }
  static void check(const AppendCase& problem, Arrangement arrangement = Arrangement::dense) {
    check_trial<AppendTrial>(problem, context(), arrangement);
  }
};

TEST_P(AppendKvInstance, EveryKindOfScale) {
  AppendCase problem = usual();
  for (const Dims& block : {Dims{}, {0, 0, 0, 0}, {0, 0, 1, 0}, {1, 0, 1, 0}, {1, 1, 1, 0}}) {
    problem.cache_block = block;
    if (block.size() > 0 || problem.key_type != DType::int8) check(problem);
  }
  problem.token_scales_given = true;
  check(problem);
}

TEST_P(AppendKvInstance, ALatentCacheTurnsItsLastColumns) {
  AppendCase problem = usual();
  problem.heads = 3;
  problem.kv_heads = 1;
  problem.head_size = 576;
  problem.value_size = 0;
  problem.cache_block = {1, 1, 1, 0};
  problem.pairs = 32;
  problem.rotary_offset = 512;
  check(problem, Arrangement::tight);
}

TEST_P(AppendKvInstance, RandomCombinations) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    reference::Random random(seed + 100 * static_cast<int>(usual().key_type) +
                             10000 * static_cast<int>(usual().type));
    AppendCase problem = usual();
    problem.seed = seed;
    problem.tokens = random.among({0, 1, 5, 19});
    problem.heads = random.among({0, 1, 4});
    problem.kv_heads = random.among({1, 3});
    problem.head_size = random.among({2, 20, 64, 80, 96, 128, 192, 256, 300});
    problem.value_size = random.among({0, 1, 64, 129, 512});
    problem.page_size = random.among({1, 3, 16});
    if (random.coin()) problem.value_type = problem.type;
    if (random.coin()) problem.query_type = problem.type;
    if (random.coin()) problem.cache_block = {1, 1, 1, 0};
    if (random.coin()) problem.query_block = {1, 1, 0};
    const std::int64_t half = problem.head_size / 2;
    problem.pairs = random.among<std::int64_t>({0, half, half / 2, random.between(1, half)});
    problem.rotary_offset = 2 * random.among<std::int64_t>({0, half - problem.pairs});
    problem.is_interleaved = random.coin();
    problem.has_fp32_table = random.coin();
    problem.hadamard = random.coin();
    problem.means = random.among<std::int64_t>({0, 1, problem.tokens});
    problem.index_type = random.coin() ? DType::int32 : DType::int64;
    problem.axes = random.among({0, 0, 1, 3});
    problem.has_smoothing = problem.heads % problem.kv_heads == 0 && random.coin();
    check(problem, static_cast<Arrangement>(seed % 3));
  }
}

TEST_P(AppendKvInstance, AlignedRowsWithGivenScales) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    reference::Random random(seed);
    AppendCase problem = usual();
    problem.seed = seed;
    problem.heads = random.between(1, 4);
    problem.kv_heads = random.between(1, 3);
    const std::int64_t steps = random.between(1, 12);
    problem.head_size = 16 * steps;
    problem.value_size = 16 * random.between(0, 9);
    problem.pairs = 8 * random.between(1, steps);
    problem.rotary_offset = 16 * random.between(0, steps - problem.pairs / 8);
    problem.is_interleaved = seed % 2 == 1;
    problem.has_fp32_table = seed / 2 % 2 == 1;
    if (seed >= 4) problem.query_type = problem.type;
    problem.cache_block = {1, 0, 1, 0};
    check(problem);
  }
}

TEST_P(AppendKvInstance, PositionsWithThreeAxes) {
  AppendCase problem = usual();
  problem.heads = 4;
  problem.pairs = 48;
  problem.axes = 3;
  for (const bool is_interleaved : {false, true}) {
    problem.is_interleaved = is_interleaved;
    check(problem, Arrangement::tight);
  }
}

TEST_P(AppendKvInstance, SmoothingServesAGqaGroup) {
  AppendCase problem = usual();
  problem.heads = 6;
  problem.has_smoothing = true;
  check(problem, Arrangement::tight);
}

TEST_P(AppendKvInstance, AxesOutOfRangeAreRefusedOrReported) {
  AppendCase problem = usual();
  problem.tokens = 1;
  problem.heads = 1;
  problem.pairs = problem.axes = 2;
  problem.query_type = problem.type;
  using Indices = std::vector<std::int64_t>;
  for (const auto& [axes, positions, message] :
       {std::tuple{Indices{0, 2}, Indices{0, 0}, "rotary_axes[1] is 2"},
        {{-1, 0}, {0, 0}, "rotary_axes[0] is -1"},
        {{0, 1}, {0, 37}, "positions[1, 0] is 37"}}) {
    AppendTrial trial(problem);
    trial.draw();
    trial.rotary_axes.set_indices(axes);
    trial.positions.set_indices(positions);
    if (context().device.kind == DeviceKind::cpu) {
      expect_refused(trial, [](AppendKvArgs&) {}, Status::invalid, {message});
      continue;
    }
    trial.q_out.values.contents.fill(0);
    const IndexErrorWord word(context().device);
    PlacedTensors tensors(context().device, Arrangement::tight);
    run_guarded(trial.args(tensors.placer()), word.watching(context()));
    EXPECT_TRUE(std::isnan(tensors.read_written()[4].get(0))) << message;
    EXPECT_EQ(word.read(), IndexError::position) << message;
  }
}

TEST_P(AppendKvInstance, QueriesTurnInPlace) {
  AppendCase problem = usual();
  problem.heads = 5;
  problem.head_size = 576;
  problem.pairs = 288;
  problem.query_type = problem.type;
  AppendTrial trial(problem);
  trial.draw();
  trial.q_out.values = trial.q;
  PlacedTensors tensors(context().device);
  AppendKvArgs args = trial.args(tensors.placer());
  args.q = args.q_out.values;
  run_guarded(args, context());
  expect_passes(trial.check(tensors.read_written()));
}

TEST_P(AppendKvInstance, IndicesOutOfRangeAreRefusedOrReported) {
  AppendCase problem = usual();
  problem.tokens = 4;
  problem.heads = 1;
  problem.pairs = 64;
  problem.query_type = problem.type;
  problem.index_type = DType::int64;
  AppendTrial trial(problem);
  trial.draw();
  trial.slots.set_indices({-1, 12, -2, std::int64_t{1} << 32});
  const auto keep = [](AppendKvArgs&) {};
  if (context().device.kind == DeviceKind::cpu) {
    expect_refused(trial, keep, Status::invalid, {"slots[1] is 12", "12 slots", "-1"});
    trial.slots.set_indices({0, 1, 2, 3});
    trial.positions.set_indices({0, 1, AppendTrial::table_rows, -1});
    expect_refused(trial, keep, Status::invalid, {"positions[2] is 37", "37 rows"});
    return;
  }
  trial.q_out.values.contents.fill(0);  // Poison would be NaN already.
  const auto expect = [&](IndexError error, std::array<bool, 4> spoiled_queries) {
    const IndexErrorWord word(context().device);
    PlacedTensors tensors(context().device, Arrangement::tight);
    run_guarded(trial.args(tensors.placer()), word.watching(context()));
    const std::vector<HostTensor> written = tensors.read_written();
    EXPECT_EQ(word.read(), error);
    EXPECT_EQ(written[0], trial.k_cache.values.contents);
    EXPECT_EQ(written[2], trial.v_cache.values.contents);
    for (std::int64_t token = 0; token < 4; ++token) {
      EXPECT_EQ(std::isnan(written[4].at({token, 0, 5})), spoiled_queries[token]);
    }
  };
  expect(IndexError::slot, {false, true, true, true});
  trial.slots.set_indices({-1, -1, -1, -1});
  expect(IndexError::none, {false, false, false, false});
  trial.positions.set_indices({0, 1, AppendTrial::table_rows, -1});
  expect(IndexError::position, {false, false, true, true});
}

QK_TEST_EVERY_INSTANCE(AppendKvInstance, "append_kv");

TEST(AppendKv, Refusals) {
  using Args = AppendKvArgs;
  constexpr Status invalid = Status::invalid;
  constexpr Status unsupported = Status::unsupported;
  AppendTrial trial({.heads = 4, .pairs = 16, .means = 1, .has_smoothing = true});
  trial.draw();
  const auto expect = [&](void (*spoil)(Args&), Status status, Fragments fragments) {
    expect_refused(trial, spoil, status, fragments);
  };
  expect([](Args& a) { a.slots = {}; }, invalid, {"slots is missing"});
  expect([](Args& a) { a.v = {}; }, invalid, {"v is missing"});
  expect([](Args& a) { a.q_out = {}; }, invalid, {"q_out is missing"});
  expect([](Args& a) { a.rotary.positions = {}; }, invalid, {"positions is missing"});
  expect([](Args& a) { a.slots = resized(a.slots, 0, 10); }, invalid,
         {"slots has shape [10]", "k [11, 2, 128] needs [11]"});
  expect([](Args& a) { a.v = resized(a.v, 0, 10); }, invalid, {"v [10, 2, 128] has length 10"});
  expect([](Args& a) { a.k = resized(a.k, 1, 1); }, invalid,
         {"has head count 2", "k [11, 1, 128]"});
  expect([](Args& a) { a.k = resized(a.k, 2, 577); }, unsupported, {"head size 577", "1 to 576"});
  expect([](Args& a) { a.v_cache.values = resized(a.v_cache.values, 1, 3); }, invalid,
         {"has page size 3", "k_cache [4, 4, 2, 128] has 4"});
  expect([](Args& a) { a.v = retyped(a.v, DType::fp16); }, unsupported,
         {"v is fp16, but k is bf16"});
  expect([](Args& a) { a.v_cache.values = retyped(a.v_cache.values, DType::int8); }, unsupported,
         {"v_cache is int8", "one 8-bit type"});
  expect([](Args& a) { a.k_cache = {retyped(a.k_cache.values, DType::int8)}; }, invalid,
         {"k_cache is int8 with no scale"});
  expect([](Args& a) { a.rotary.offset = 3; }, invalid, {"rotary_offset is 3", "even"});
  expect([](Args& a) { a.rotary.offset = 98; }, invalid, {"turns 32 columns from column 98"});
  expect([](Args& a) { a.rotary.layout = RotaryLayout{2}; }, invalid, {"rotary_layout is 2"});
  expect([](Args& a) { a.rotary.axes = a.slots; }, invalid, {"rotary_axes has shape [11]", "[16]"});
  expect([](Args& a) { a.smoothing = resized(a.smoothing, 0, 1); }, invalid,
         {"smoothing has shape [1, 128]", "[2, 128]"});
  expect([](Args& a) { a.k_mean = resized(a.k_mean, 0, 2); }, invalid,
         {"k_mean has shape [2, 1, 2, 128]", "tokens or 1"});
}

}  // namespace
}  // namespace quantkernels::test
