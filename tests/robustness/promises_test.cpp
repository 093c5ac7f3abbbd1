// What every operation promises alike: to older programs, to threads, and to partial builds.
#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

#include "robustness/call.hpp"
#include "stream/stream.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {
namespace {

using reference::Random;

/// A call that can be drawn again, on any arena.
struct Recipe {
  const Operation* operation;
  Instance instance;
  std::uint64_t seed;

  template <class Body>
  auto with_call(Arena& arena, const Body& body) const {
    Random random(seed);
    Call call(*operation, instance, Sizes::small(random), Features::random, random, arena);
    return body(call);
  }
};

/// That many for each operation that the build has instances of.
std::vector<Recipe> runnable_recipes(Arena& arena, int count) {
  std::vector<Recipe> recipes;
  for (const Operation& operation : operations()) {
    const std::vector<Instance> instances = instances_on(arena.context().device, operation);
    Random random(1);
    for (int found = 0, tries = 0; !instances.empty() && found < count; ++tries) {
      if (tries == 1000) throw std::runtime_error(qk_last_error());
      const Recipe recipe{&operation, instances[random.bits() % instances.size()], random.bits()};
      if (recipe.with_call(arena, [](Call& call) { return call.prepare(); }) != QK_OK) continue;
      recipes.push_back(recipe);
      ++found;
    }
  }
  return recipes;
}

struct Outcome {
  qk_status status;
  Bytes tensors;

  bool operator==(const Outcome&) const = default;
};

/// Runs the call with these arguments in place of its own, and a workspace that it then forgets.
Outcome outcome_of(Call& call, const void* args) {
  Bytes& image = call.arena.image();
  const std::size_t tensor_bytes = image.size();
  call.prepare();
  call.arena.upload();
  const qk_status status = call.operation.run(args, &call.context);
  image.resize(tensor_bytes);
  return {status, call.arena.download()};
}

class Promises : public DeviceTest {};

TEST(Operations, AreAllListed) {
  std::set<std::string> built;
  for (const Instance& instance : built_instances()) built.insert(instance.operation);
  ASSERT_FALSE(built.empty());
  for (const Operation& operation : operations()) built.erase(operation.name);
  EXPECT_TRUE(built.empty()) << "add " << *built.begin() << " to robustness/operations.cpp";
}

TEST_P(Promises, AnOlderShorterStructActsAsIfItsMissingFieldsWereZero) {
  skip_if_simulated(device());
  Arena arena(context());
  std::map<std::string, int> accepted;
  for (const Recipe& recipe : runnable_recipes(arena, 8)) {
    int& successes = accepted[recipe.operation->name];
    recipe.with_call(arena, [&](Call& call) {
      for (std::size_t size = call.operation.args_size - 8; size > 8; size -= 8) {
        std::memset(call.args_bytes() + size, 0, 8);
        if (call.is_nested(size)) continue;
        std::vector older(call.args.words.begin(), call.args.words.begin() + size / 8);
        older.front() = size;
        older.resize(call.args.words.size(), ~std::uint64_t{0});  // The program's other data.
        const Outcome outcome = outcome_of(call, older.data());
        EXPECT_TRUE(outcome == outcome_of(call, &call.args)) << recipe.instance << ", " << size;
        successes += outcome.status == QK_OK ? 1 : 0;
      }
    });
  }
  accepted.erase("prepack");  // It needs every field.
  for (const auto& [name, successes] : accepted) EXPECT_GT(successes, 0) << name;
}

TEST_P(Promises, EightThreadsGetTheBitsOfOne) {
  Arena arena({.device = device(), .threads = 1});
  const std::vector<Recipe> recipes = runnable_recipes(arena, is_simulated(device()) ? 1 : 12);
  const auto run_all = [&](Arena& own, std::size_t first) {
    std::vector<Outcome> outcomes(recipes.size());
    for (std::size_t step = 0; step < recipes.size(); ++step) {
      const std::size_t index = (first + step) % recipes.size();
      outcomes[index] =
          recipes[index].with_call(own, [](Call& call) { return outcome_of(call, &call.args); });
    }
    return outcomes;
  };

  // Pairs of threads start on the same call, and the others on different ones.
  std::array<std::vector<Outcome>, 8> together;
  std::array<std::jthread, 8> threads;
  for (std::size_t index = 0; index < threads.size(); ++index) {
    threads.at(index) = std::jthread([&, index] {
      const Stream stream = make_stream(device());
      Arena own({.device = device(), .stream = stream.get(), .threads = 2});
      together.at(index) = run_all(own, index / 2 * recipes.size() / 4);
    });
  }
  for (std::jthread& thread : threads) thread.join();

  const std::vector<Outcome> alone = run_all(arena, 0);
  for (std::size_t index = 0; index < recipes.size(); ++index) {
    EXPECT_EQ(alone[index].status, QK_OK) << recipes[index].instance;
    for (const auto& outcomes : together) {
      EXPECT_TRUE(outcomes[index] == alone[index]) << recipes[index].instance;
    }
  }
}

/// Each operation's types, for a call whose only type other than fp32 is this one.
std::vector<std::pair<const char*, std::map<std::string, DType>>> uses_of(DType type) {
  using enum DType;
  if (type == fp64) return {{"gemm", {{"a", type}, {"b", type}}}, {"norm", {{"input", type}}}};
  if (is_four_bit(type)) {
    return {{"quantize", {{"input", fp32}, {"output", type}}},
            {"dequantize", {{"input", type}, {"output", fp32}}}};
  }
  if (size_of(type) == 1) {
    return {{"quantize", {{"input", fp32}, {"output", type}}},
            {"quant_max", {{"input", fp32}, {"output", type}}},
            {"dequantize", {{"input", type}, {"output", fp32}}},
            {"update_multipliers", {{"format", type}}}};
  }
  return {{"attention", {{"input", type}}}, {"gemm", {{"a", type}, {"b", type}}},
          {"norm", {{"input", type}}},      {"norm_backward", {{"input", type}}},
          {"append_kv", {{"input", type}}}, {"merge_attention", {{"input", type}}}};
}

TEST(Operations, NameTheFlagOfATypeThatDtypesLeftOut) {
  using enum DType;
  Arena arena({}, 1 << 16);
  Random random(1);
  for (const auto& [type, flag] : {std::pair{int8, "int8"},
                                   {int4, "int4"},
                                   {e2m1, "fp4"},
                                   {e4m3, "fp8"},
                                   {e4m3fnuz, "fp8"},
                                   {e5m2, "bf8"},
                                   {e5m2fnuz, "bf8"},
                                   {hif8, "hif8"},
                                   {fp16, "fp16"},
                                   {bf16, "bf16"},
                                   {fp32, "fp32"},
                                   {fp64, "fp64"}}) {
    for (const auto& [name, types] : uses_of(type)) {
      Instance wanted{};
      wanted.types = types;
      wanted.scale_mode = "no_scale";
      const Call call(operation_named(name), wanted, {.width = 2}, Features::none, random, arena);
      arena.upload();
      const std::string message = call.run() == QK_OK ? "" : qk_last_error();
      EXPECT_EQ(message.ends_with(std::string(flag) + " added to DTYPES"), !is_enabled(type))
          << name << " of " << type << ": " << message;
    }
  }
}

QK_TEST_EVERY_DEVICE(Promises);

}  // namespace
}  // namespace quantkernels::test
