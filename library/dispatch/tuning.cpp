#include "dispatch/tuning.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <unordered_map>

#include "base/messages.hpp"
#include "dispatch/devices.hpp"
#include "dispatch/instance.hpp"
#include "dispatch/log.hpp"
#include "gpu/arch/runtime.hpp"

namespace quantkernels::dispatch {
namespace {

struct Tuning {
  std::set<std::string_view> operations;
  std::map<const DeviceProperties*, std::unordered_map<std::string, std::string_view>> instances;
};

std::string name_of(const DeviceProperties& device) {
  return tuning_device_name(device.name, device.targets.front(),
                            device.is_gpu ? device.compute_units : 0);
}

/// Turns a file's entries into this machine's devices and this build's instances.
class Matcher {
 public:
  explicit Matcher(std::span<const TunedProblem> entries) {
    Registry registry;
    generated::register_all(registry);
    for (const Instance& instance : registry.instances) built_.emplace(instance.name, instance);

    const DeviceProperties& processor = add_device({QK_DEVICE_CPU, 0});
    // A file for CPUs alone does not start the GPU's driver.
    const auto is_for_cpu = [&](const TunedProblem& entry) {
      return entry.device.starts_with(processor.name);
    };
    if (std::ranges::all_of(entries, is_for_cpu)) return;
    for (int index = 0; index < gpu::inventory().count; ++index) add_device({QK_DEVICE_GPU, index});
  }

  /// Returns why the entry is of no use, if so.
  std::string add(const TunedProblem& entry, Tuning& tuning) const {
    const auto devices = devices_.find(entry.device);
    if (devices == devices_.end()) return formatted("this machine has no {}", entry.device);
    const auto found = built_.find(entry.instance);
    if (found == built_.end()) return formatted("this build has no instance {}", entry.instance);

    const Instance& instance = found->second;
    if (entry.problem.substr(0, entry.problem.find(' ')) != instance.operation) {
      return formatted("{} is for another operation", instance.name);
    }
    if (!runs_on(*devices->second.front(), instance.target)) {
      return formatted("{} does not run on {}", instance.name, entry.device);
    }
    tuning.operations.insert(instance.operation);
    for (const DeviceProperties* device : devices->second) {
      tuning.instances[device][entry.problem] = instance.name;
    }
    return {};
  }

 private:
  const DeviceProperties& add_device(qk_device which) {
    const DeviceProperties& device = properties_of(which);
    devices_[name_of(device)].push_back(&device);
    return device;
  }

  std::map<std::string_view, Instance> built_;
  std::map<std::string, std::vector<const DeviceProperties*>> devices_;
};

Tuning read_tuning(const std::string& path, const TuningReport& report) {
  const std::vector<TunedProblem> entries = read_tuning_file(path);
  const Matcher matcher(entries);
  Tuning tuning;
  for (const TunedProblem& entry : entries) report(entry, matcher.add(entry, tuning));
  return tuning;
}

/// No call is there to receive the report, so each reason for skipping is logged once.
Tuning read_environments_tuning() try {
  const char* path = std::getenv("QK_TUNING_FILE");
  if (path == nullptr || *path == '\0') return {};
  std::map<std::string, int> skipped;
  Tuning tuning = read_tuning(path, [&](const TunedProblem&, const std::string& why_skipped) {
    if (!why_skipped.empty()) ++skipped[why_skipped];
  });
  for (const auto& [reason, count] : skipped) {
    log(formatted("QK_TUNING_FILE: skipped {} {}, as {}", count, count == 1 ? "entry" : "entries",
                  reason));
  }
  return tuning;
} catch (const Error& error) {
  fail(error.status(), "QK_TUNING_FILE is set, but {}", error.what());
}

class Current {
 public:
  void replace(Tuning tuning) {
    const std::unique_lock lock(mutex_);
    install(std::move(tuning));
  }

  bool covers(std::string_view operation) {
    if (state_ == State::undecided) {
      const std::unique_lock lock(mutex_);
      if (state_ == State::undecided) install(read_environments_tuning());
    }
    if (state_ == State::empty) return false;
    const std::shared_lock lock(mutex_);
    return tuning_.operations.contains(operation);
  }

  std::string_view find(const DeviceProperties& device, const std::string& problem) {
    const std::shared_lock lock(mutex_);
    const auto problems = tuning_.instances.find(&device);
    if (problems == tuning_.instances.end()) return {};
    const auto found = problems->second.find(problem);
    return found != problems->second.end() ? found->second : std::string_view();
  }

 private:
  enum class State : std::uint8_t { undecided, empty, in_use };

  void install(Tuning tuning) {
    tuning_ = std::move(tuning);
    state_ = tuning_.operations.empty() ? State::empty : State::in_use;
  }

  std::atomic<State> state_ = State::undecided;  // Untuned programs skip the lock.
  std::shared_mutex mutex_;
  Tuning tuning_;
};

Current& current() {
  static Current tuning;
  return tuning;
}

}  // namespace

void load_tuning(const std::string& path, const TuningReport& report) {
  current().replace(read_tuning(path, report));
}

void clear_tuning() { current().replace({}); }

bool is_tuned(std::string_view operation) { return current().covers(operation); }

std::string_view tuned_instance(const DeviceProperties& device, const std::string& problem) {
  return current().find(device, problem);
}

}  // namespace quantkernels::dispatch
