// Every C entry point, given seeded mistakes, answers with a status and a message, and writes only
// what it may. QK_FUZZ_CASES sets the number of cases, and QK_FUZZ_SEED the first one's seed.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "robustness/footprint.hpp"
#include "robustness/mutations.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {
namespace {

using reference::Random;

std::uint64_t setting(const char* name, std::uint64_t usual) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return usual;
  if (std::strspn(text, "0123456789") != std::strlen(text)) {
    throw std::invalid_argument(std::string(name) + " is " + text + "; use digits alone");
  }
  return std::stoull(text);
}

/// Stops at the first failure, and returns how many cases there were.
std::uint64_t for_each_seed(std::uint64_t usual_cases, const std::function<void(Random&)>& body) {
  const std::uint64_t first = setting("QK_FUZZ_SEED", 1);
  const std::uint64_t cases = setting("QK_FUZZ_CASES", usual_cases);
  const bool is_verbose = std::getenv("QK_VERBOSE") != nullptr;
  for (std::uint64_t seed = first; seed - first < cases && !testing::Test::HasFailure(); ++seed) {
    const std::string repeat = "QK_FUZZ_CASES=1 QK_FUZZ_SEED=" + std::to_string(seed);
    if (is_verbose) std::cerr << repeat << '\n';
    SCOPED_TRACE(repeat);
    Random random(seed);
    body(random);
  }
  return cases;
}

struct Answer {
  qk_status status;
  std::string message;
};

/// Checks that a failure leaves a message of its own.
Answer answer_of(std::string_view name, const std::function<qk_status()>& entry_point) {
  qk_get_build_info(nullptr);
  const qk_status status = entry_point();
  if (status == QK_OK) return {status, {}};
  const std::string message = qk_last_error();
  EXPECT_TRUE(status >= QK_INVALID && status <= QK_DEVICE_ERROR) << status;
  EXPECT_TRUE(message.starts_with(std::string(name) + ": ")) << message;
  EXPECT_GT(message.size(), name.size() + 20) << message;
  EXPECT_EQ(message.find("std::"), std::string::npos) << message;
  return {status, message};
}

Answer check_plan(const Call& call, qk_plan& found) {
  found.instance = "untouched";
  Answer planned = answer_of(call.operation.name, [&] { return call.plan(found); });
  EXPECT_EQ(found.instance == std::string_view("untouched"), planned.status != QK_OK);
  EXPECT_LE(found.workspace_bytes, found.max_workspace_bytes);
  EXPECT_LE(found.max_workspace_bytes, std::size_t{PTRDIFF_MAX});

  int able = 0;
  const auto count = [](const qk_candidate* candidate, void* total) {
    *static_cast<int*>(total) += candidate->refusal == nullptr ? 1 : 0;
  };
  const Answer listed = answer_of(call.operation.name, [&] {
    return call.operation.instances(&call.args, &call.context, count, &able);
  });
  EXPECT_TRUE(planned.status != QK_OK || listed.status == QK_OK) << listed.message;
  EXPECT_TRUE(listed.status == QK_OK || able == 0) << listed.message;
  return planned;
}

/// Returns whether the call wrote anything.
bool check(const Call& call) {
  qk_plan found{};
  const Answer planned = check_plan(call, found);
  const qk_context& context = call.context;
  if (planned.status == QK_OK) {
    EXPECT_FALSE(is_malformed(call)) << "the plan takes it";
    // No library can tell that memory is not there, so such a call goes no further than its plan.
    const qk_device home = call.arena.context().device.to_c();
    const bool is_at_home = context.device.kind == home.kind && context.device.index == home.index;
    if (is_malformed(call) || !is_at_home || !is_safe_to_run(call)) return false;
  }

  call.arena.upload();
  const Answer ran = answer_of(call.operation.name, [&] { return call.run(); });
  const Bytes after = call.arena.download();
  EXPECT_TRUE(planned.status == QK_OK || ran.message == planned.message) << ran.message;
  EXPECT_TRUE(planned.status != QK_OK || ran.status != QK_DEVICE_ERROR) << ran.message;
  if (after == call.arena.image()) return false;

  EXPECT_EQ(ran.status, QK_OK) << "it wrote, and then said: " << ran.message;
  if (planned.status != QK_OK) return true;
  EXPECT_FALSE(lacks_memory(call)) << "it ran with null or overlapping tensors";
  EXPECT_LE(found.workspace_bytes, context.workspace != nullptr ? context.workspace_bytes : 0);
  EXPECT_TRUE(wrote_only_outputs(call, after));
  return true;
}

bool fuzz(const Operation& operation, const Instance& instance, Random& random, Arena& arena) {
  std::string story = instance.name;
  Sizes sizes = Sizes::small(random);
  const auto size_mutations = random.between(0, 2) == 0 ? random.between(1, 3) : 0;
  for (int count = 0; count < size_mutations; ++count) story += "; " + mutate(sizes, random);

  Call call(operation, instance, sizes, Features::random, random, arena);
  const qk_status drawn = call.prepare();
  EXPECT_TRUE(size_mutations > 0 || drawn != QK_INVALID) << qk_last_error();
  const auto mutations = size_mutations > 0 ? random.between(0, 1) : random.between(1, 2);
  for (int count = 0; count < mutations; ++count) story += "; " + mutate(call);
  SCOPED_TRACE(story);
  return check(call);
}

/// Half the time, the device itself.
qk_device some_device(Random& random, Device usual) {
  qk_device device = usual.to_c();
  std::int32_t& field = random.coin() ? device.kind : device.index;
  if (random.coin()) field = static_cast<std::int32_t>(awkward_number(random, field));
  return device;
}

bool exists(qk_device device) {
  const int count = device.kind == QK_DEVICE_GPU ? gpu_count() : device.kind == QK_DEVICE_CPU;
  return device.index >= 0 && device.index < count;
}

/// A struct whose size is as declared, if that could be a struct's, and whose last word is a guard.
struct Sized {
  template <class Struct>
  Sized(Random& random, const Struct& usual)
      : size(random.coin() ? sizeof(usual) : awkward_number(random, sizeof(usual))),
        is_possible(size > 8 && size <= 1 << 16 && size % 8 == 0),
        words(is_possible ? size / 8 : 1) {
    std::memcpy(words.data(), &usual, std::min(sizeof(usual), 8 * words.size()));
    words.front() = size;
    words.push_back(guard);
  }

  template <class Struct>
  operator Struct*() {
    return reinterpret_cast<Struct*>(words.data());
  }
  bool is_guarded() const { return words.front() == size && words.back() == guard; }

  static constexpr std::uint64_t guard = 0xA5A5A5A5A5A5A5A5U;
  std::size_t size;
  bool is_possible;
  std::vector<std::uint64_t> words;
};

void expect_answer(std::string_view name, bool is_valid, const std::function<qk_status()>& call) {
  const Answer answer = answer_of(name, call);
  EXPECT_EQ(answer.status == QK_OK, is_valid) << name << ": " << answer.message;
}

class Fuzz : public DeviceTest {};

TEST_P(Fuzz, Operations) {
  Arena arena(context(), 1 << 22);
  for (const Operation& operation : operations()) {
    const std::vector<Instance> instances = instances_on(device(), operation);
    if (instances.empty() || HasFailure()) continue;
    std::uint64_t wrote = 0;
    const std::uint64_t cases =
        for_each_seed(is_simulated(device()) ? 100 : 1500, [&](Random& random) {
          const Instance& instance = instances[random.between(0, std::ssize(instances) - 1)];
          wrote += fuzz(operation, instance, random, arena) ? 1 : 0;
        });
    if (!HasFailure()) {
      EXPECT_GE(wrote, cases / 100) << "too few cases reach a kernel of " << operation.name;
    }
  }
}

TEST_P(Fuzz, StructsAndPointersOfOperations) {
  Arena arena(context(), 1 << 22);
  for (const Operation& operation : operations()) {
    const std::vector<Instance> instances = instances_on(device(), operation);
    if (instances.empty()) continue;
    for_each_seed(20, [&](Random& random) {
      Call call(operation, instances.front(), {.width = 64}, Features::none, random, arena);
      qk_plan found{};
      const qk_status planned = call.plan(found);
      if (planned == QK_NOT_BUILT) return;
      ASSERT_EQ(planned, QK_OK) << qk_last_error();
      const auto ignore = [](const qk_candidate*, void*) {};
      const auto expect_refused = [&](const void* args, const qk_context* with) {
        expect_answer(operation.name, false, [&] { return operation.run(args, with); });
        expect_answer(operation.name, false, [&] { return operation.plan(args, with, &found); });
        expect_answer(operation.name, false,
                      [&] { return operation.instances(args, with, ignore, nullptr); });
      };
      arena.upload();
      expect_refused(nullptr, &call.context);
      expect_answer(operation.name, false,
                    [&] { return operation.plan(&call.args, &call.context, nullptr); });
      expect_answer(operation.name, false, [&] {
        return operation.instances(&call.args, &call.context, nullptr, nullptr);
      });
      Sized plan(random, found);
      expect_answer(operation.name, plan.is_possible,
                    [&] { return operation.plan(&call.args, &call.context, plan); });
      EXPECT_TRUE(plan.is_guarded());
      if (Sized bad(random, call.context); !bad.is_possible) {
        expect_refused(&call.args, bad);
        expect_refused(bad.words.data(), &call.context);
      }
      call.args.struct_size = sizeof(call.args);
      call.args.words.back() = 1;
      expect_refused(&call.args, &call.context);
      EXPECT_TRUE(arena.download() == arena.image());
    });
  }
}

TEST_P(Fuzz, Queries) {
  for_each_seed(500, [&](Random& random) {
    const qk_device asked = some_device(random, device());
    Sized info(random, qk_device_info{});
    Sized build(random, qk_build_info{});
    expect_answer("device_info", exists(asked) && info.is_possible,
                  [&] { return qk_get_device_info(asked, info); });
    expect_answer("device_info", false, [&] { return qk_get_device_info(asked, nullptr); });
    expect_answer("build_info", build.is_possible, [&] { return qk_get_build_info(build); });
    EXPECT_TRUE(info.is_guarded() && build.is_guarded());
    EXPECT_TRUE(exists(qk_best_device()));

    const auto ignore = [](const qk_matrix_combination*, void*) {};
    const qk_matrix_visitor visit = random.coin() ? +ignore : nullptr;
    expect_answer("matrix_combinations", exists(asked) && visit != nullptr,
                  [&] { return qk_device_matrix_combinations(asked, visit, nullptr); });
    std::string target = random.coin() ? "sm_90" : std::string(random.between(1, 5000), 'a');
    target[random.between(0, std::ssize(target) - 1)] = static_cast<char>(random.bits());
    const char* name = random.between(0, 9) == 0 ? nullptr : target.c_str();
    const Answer found = answer_of(
        "matrix_combinations", [&] { return qk_target_matrix_combinations(name, visit, nullptr); });
    EXPECT_TRUE(found.status != QK_OK || (name != nullptr && visit != nullptr));
    EXPECT_STRNE(qk_matrix_type_name(static_cast<qk_matrix_type>(awkward_number(random, 18))), "");
  });
}

TEST_P(Fuzz, Memory) {
  Arena arena(context(), 1 << 16);
  for_each_seed(500, [&](Random& random) {
    const qk_device asked = some_device(random, device());
    // A size that was negative. Any smaller one might be memory that the caller has.
    const auto wrapped = static_cast<std::size_t>(-random.between(1, 1 << 20));
    const std::size_t bytes = random.coin() ? random.between(0, 300) : wrapped;
    void* const untouched = &arena;
    void* memory = untouched;
    const bool allocates = exists(asked) && bytes != wrapped;
    expect_answer("allocate", false, [&] { return qk_allocate(asked, bytes, nullptr); });
    expect_answer("allocate", allocates, [&] { return qk_allocate(asked, bytes, &memory); });
    EXPECT_EQ(memory != untouched, allocates);
    expect_answer("free", exists(asked),
                  [&] { return qk_free(asked, allocates ? memory : nullptr); });

    qk_context usual = arena.context().to_c();
    usual.device = exists(asked) ? usual.device : asked;
    Sized with(random, usual);
    const bool is_valid = exists(asked) && with.is_possible;
    expect_answer("synchronize", is_valid, [&] { return qk_synchronize(with); });
    arena.clear();
    void* to = random.between(0, 4) == 0 ? nullptr : arena.take(300);
    const void* from = random.between(0, 4) == 0 ? nullptr : arena.take(300);
    const bool copies = is_valid && to != nullptr && from != nullptr && bytes != wrapped;
    Bytes expected = arena.image();
    if (copies)
      std::memcpy(&expected[arena.offset_of(to)], &expected[arena.offset_of(from)], bytes);
    arena.upload();
    expect_answer("copy", copies || (is_valid && bytes == 0),
                  [&] { return qk_copy(to, from, bytes, with); });
    EXPECT_TRUE(arena.download() == expected);
  });
}

QK_TEST_EVERY_DEVICE(Fuzz);

}  // namespace
}  // namespace quantkernels::test
