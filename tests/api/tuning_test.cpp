// Loading tuning files, and what they change. tests/profiler/test_tune.py makes them.
#include "quantkernels/tuning.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "api/small_call.hpp"
#include "gemm/harness.hpp"
#include "quantkernels/device.hpp"
#include "quantkernels/log.h"
#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

using testing::IsSubstring;

/// The library's last line while this lives.
struct LastLine {
  LastLine() {
    qk_set_logger([](const char* line, void* to) { *static_cast<std::string*>(to) = line; }, &text);
  }
  LastLine(const LastLine&) = delete;
  LastLine& operator=(const LastLine&) = delete;
  ~LastLine() { qk_set_logger(nullptr, nullptr); }

  /// Of "qk-profile <operation> --device <device> <options> --instance <instance>".
  std::string problem() const {
    const std::size_t operation = text.find(' ') + 1;
    const std::size_t device = text.find(" --device ");
    const std::size_t options = text.find(" --", device + 1);
    return text.substr(operation, device - operation) +
           text.substr(options, text.find(" --instance ") - options);
  }
  std::string instance() const { return text.substr(text.rfind(' ') + 1); }

  std::string text;
};

std::string name_of(Device device) {
  const DeviceInfo info = device_info(device);
  const std::string units =
      device.kind == DeviceKind::gpu ? ", " + std::to_string(info.compute_units) + " units" : "";
  return std::string(info.name) + " (" + std::string(info.target) + units + ")";
}

std::string entry(const std::string& problem, std::string_view instance,
                  const std::string& device = name_of(Device::cpu())) {
  return R"({"device": ")" + device + R"(", "problem": ")" + problem + R"(", "instance": ")" +
         std::string(instance) + R"("})";
}

std::string file_of(const std::string& entries) {
  return R"({"format": "quantkernels tuning", "version": 1, "entries": [)" + entries + "]}";
}

/// A file to load, and no tuning left behind.
class TuningFile {
 public:
  TuningFile() = default;
  TuningFile(const TuningFile&) = delete;
  TuningFile& operator=(const TuningFile&) = delete;
  ~TuningFile() {
    qk_clear_tuning();
    unlink(path_.c_str());
  }

  const char* write(const std::string& text) const {
    std::ofstream(path_) << text;
    return path_.c_str();
  }
  std::vector<TuningEntry> load(const std::string& entries) const {
    return load_tuning(write(file_of(entries)));
  }

 private:
  std::string path_ = testing::TempDir() + "qk-tuning-" + std::to_string(getpid()) + ".json";
};

/// A call on the CPU that two instances can run.
class Tuning : public testing::Test {
 protected:
  Tuning() {
    const std::vector<Candidate> candidates = instances(call_.tensors.args());
    if (candidates.size() < 2) skip("this build has one attention instance for the CPU");
    usual_ = candidates[0].instance;
    other_ = candidates[1].instance;
    problem_ = logged(call_).second;
  }

  /// The instance that runs, and the problem.
  static std::pair<std::string, std::string> logged(const SmallCall& call) {
    const LastLine line;
    EXPECT_EQ(call.run(), QK_OK) << qk_last_error();
    return {line.instance(), line.problem()};
  }
  std::string chosen() const { return logged(call_).first; }

  TuningFile file_;
  SmallCall call_;
  std::string usual_;
  std::string other_;
  std::string problem_;
};

TEST_F(Tuning, DecidesTheRunThePlanAndTheListUntilItIsCleared) {
  ASSERT_TRUE(file_.load(entry(problem_, other_)).at(0).is_used());
  EXPECT_EQ(chosen(), other_);
  const AttentionArgs args = call_.tensors.args();
  EXPECT_EQ(plan(args).instance, other_);
  EXPECT_EQ(instances(args).front().instance, other_);
  clear_tuning();
  EXPECT_EQ(chosen(), usual_);
}

TEST_F(Tuning, LeavesOtherProblemsAndPinsAlone) {
  file_.load(entry(problem_, other_));
  call_.args.causal = 1;
  EXPECT_EQ(chosen(), usual_);
  call_.args.causal = 0;
  call_.context.instance = usual_.c_str();
  EXPECT_EQ(chosen(), usual_);
}

TEST_F(Tuning, LeavesBatchInvariantCallsAlone) {
  call_.args.batch_invariant = 1;
  ASSERT_TRUE(file_.load(entry(logged(call_).second, other_)).at(0).is_used());
  EXPECT_EQ(chosen(), usual_);
}

TEST_F(Tuning, TakesTheLastEntryAndTheLastFile) {
  file_.load(entry(problem_, usual_) + "," + entry(problem_, other_));
  EXPECT_EQ(chosen(), other_);
  file_.load("");
  EXPECT_EQ(chosen(), usual_);
}

TEST_F(Tuning, ReadsAFileAsAnEditorLeavesIt) {
  std::string loud = "  " + problem_ + " ";
  std::ranges::transform(loud, loud.begin(), toupper);
  load_tuning(file_.write("\xEF\xBB\xBF\r\n" + file_of(entry(loud, other_)) + "\r\n\r\n"));
  EXPECT_EQ(chosen(), other_);
}

TEST_F(Tuning, SkipsAndReportsWhatDoesNotApply) {
  const std::vector<TuningEntry> entries =
      file_.load(entry(problem_, other_) + "," + entry(problem_, usual_, "Z1 (sm_1, 2 units)") +
                 "," + entry(problem_, "gone_{}") + "," + entry("gemm --m 1", usual_));
  ASSERT_EQ(entries.size(), 4U);
  EXPECT_EQ(entries[0].why_skipped, "");
  EXPECT_EQ(entries[1].why_skipped, "this machine has no Z1 (sm_1, 2 units)");
  EXPECT_EQ(entries[2].why_skipped, "this build has no instance gone_{}");
  EXPECT_EQ(entries[3].why_skipped, usual_ + " is for another operation");
  EXPECT_EQ(entries[2].problem, problem_);
  EXPECT_EQ(chosen(), other_);
}

TEST_F(Tuning, NeverRunsAnInstanceForOtherTypesOrProcessors) {
  const AttentionSubject subject = built_subject();
  for (const Instance& instance : instances_of("attention")) {
    const AttentionSubject its = AttentionSubject::of(instance);
    if (cpu_runs(instance.target) && its.type == subject.type) continue;
    EXPECT_EQ(file_.load(entry(problem_, instance.name)).at(0).is_used(),
              cpu_runs(instance.target));
    EXPECT_EQ(plan(call_.tensors.args()).instance, usual_) << instance.name;
  }
}

TEST_F(Tuning, RefusesADamagedFileWithItsCauseAndKeepsTheOldOne) {
  file_.load(entry(problem_, other_));
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "is not valid JSON"},
           {file_of("\n{,}"), "line 2, column 2"},
           {file_of("") + '\0', "is zero"},
           {"[]", R"(lacks "format")"},
           {deep, R"(lacks "format")"},
           {R"({"format": "quantkernels tuning", "version": "1"})", R"(as its "version")"},
           {R"({"format": "quantkernels tuning", "version": 1})", R"(lacks "entries")"},
           {file_of(deep), "a JSON array as entry 1"},
           {file_of(entry("a", "b") + R"(, {"device": "x"})"), R"(lacks "problem" in entry 2)"},
           {file_of(R"({"device": 7})"), R"(a JSON number as "device" in entry 1)"},
           {file_of(R"({"instanse": "x"})"), R"(the field "instanse" in entry 1)"},
           {file_of(R"({"microseconds": 1e999})"), "overflow"}}) {
    const char* path = file_.write(text);
    expect_failure(qk_load_tuning(path, nullptr, nullptr), Status::invalid, {path, cause});
  }
  expect_failure(
      qk_load_tuning(file_.write(R"({"format": "quantkernels tuning", "version": 2, "new": 0})"),
                     nullptr, nullptr),
      Status::unsupported, {"version 2", "upgrade"});
  for (const auto& [path, cause] : {std::pair{"/no/such/file", "No such file"},
                                    {".", "Is a directory"},
                                    {"/dev/zero", "larger than 64 MiB"},
                                    {nullptr, "path is null"}}) {
    expect_failure(qk_load_tuning(path, nullptr, nullptr), Status::invalid, {cause});
  }
  EXPECT_EQ(chosen(), other_);
}

TEST_F(Tuning, RefusesEveryTruncationAndSurvivesChangedBytes) {
  const std::string whole = file_of(entry(problem_, other_));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_EQ(qk_load_tuning(file_.write(whole.substr(0, size)), nullptr, nullptr), QK_INVALID);
  }
  reference::Random random(1);
  for (int round = 0; round < 500; ++round) {
    std::string text = whole;
    text[random.bits() % text.size()] = static_cast<char>(random.bits());
    if (qk_load_tuning(file_.write(text), nullptr, nullptr) != QK_OK) {
      EXPECT_PRED_FORMAT2(IsSubstring, "load_tuning: the tuning file", qk_last_error());
    }
    EXPECT_TRUE(plan(call_.tensors.args())) << text;
  }
}

TEST_F(Tuning, CanBeReplacedWhileOtherThreadsPlan) {
  const char* path = file_.write(file_of(entry(problem_, other_)));
  const AttentionArgs args = call_.tensors.args();
  std::atomic<bool> is_done = false;
  const std::jthread planner([&] {
    while (!is_done) {
      const Plan found = plan(args);
      EXPECT_TRUE(found.instance == usual_ || found.instance == other_) << found.refusal;
    }
  });
  for (int round = 0; round < 50; ++round) {
    EXPECT_EQ(qk_load_tuning(path, nullptr, nullptr), QK_OK);
    EXPECT_EQ(qk_clear_tuning(), QK_OK);
  }
  is_done = true;
}

/// A GEMM on which another instance needs more workspace than the default.
struct GreedyChoice {
  GemmSubject subject;
  GemmCase problem;
  Candidate usual;
  Candidate greedy;
};

GreedyChoice find_greedy_choice() {
  const Context gpu{.device = Device::gpu()};
  for (const DType type : {DType::bf16, DType::fp16, DType::fp32}) {
    const GemmSubject subject{
        .context = gpu, .a_type = type, .b_type = type, .allow_tf32 = type == DType::fp32};
    if (!plan(subject.described({}), gpu)) continue;
    for (std::int64_t k = 64; k <= 4096; k += 64) {
      const GemmCase problem{.m = 16, .n = 64, .k = k};
      const std::vector<Candidate> all = instances(subject.described(problem), gpu);
      const auto greedy = std::ranges::find_if(all, [&](const Candidate& one) {
        return one.can_run() && one.workspace_bytes > all.front().workspace_bytes;
      });
      if (greedy != all.end()) return {subject, problem, all.front(), *greedy};
    }
  }
  skip("this build has no two GEMM instances that differ in their workspace");
}

TEST(TunedGpu, PassesOverAnInstanceThatLacksItsWorkspace) {
  skip_unless_present(Device::gpu());
  const auto [subject, problem, usual, greedy] = find_greedy_choice();
  const GemmTensors tensors = subject.tensors(problem, subject.inputs(problem));
  const GemmArgs args = tensors.args();
  const Buffer workspace(Device::gpu(), greedy.workspace_bytes);
  const TuningFile file;
  const LastLine line;
  const auto chosen_with = [&](std::size_t bytes) {
    gemm(args, {.device = Device::gpu(), .workspace = workspace.data(), .workspace_bytes = bytes});
    return line.instance();
  };
  ASSERT_EQ(chosen_with(greedy.workspace_bytes), usual.instance);
  file.load(entry(line.problem(), greedy.instance, name_of(Device::gpu())));
  EXPECT_EQ(chosen_with(usual.workspace_bytes), usual.instance);
  EXPECT_EQ(chosen_with(greedy.workspace_bytes), greedy.instance);
  synchronize(subject.context);
}

}  // namespace
}  // namespace quantkernels::test
