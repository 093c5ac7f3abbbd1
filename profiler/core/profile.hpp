// One run of the profiler: choose instances, run each, and report.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/operation.hpp"

namespace quantkernels::profiler {

/// The options that every operation has.
struct Settings {
  std::optional<Device> device;
  std::int64_t threads = 0;
  std::vector<std::string> instances;
  bool only_lists = false;
  bool skips_timing = false;
  std::string verify = "sample";
  bool is_csv = false;

  void declare(Options& options);
  /// Those that say where to run which instances, and how to check them.
  void declare_choice(Options& options, const std::string& device_help);
  Coverage coverage() const;
};

struct Selection {
  Context context;
  Plan plan;                          ///< Of the library's own choice
  std::vector<Candidate> candidates;  ///< Best first
};

/// Completes the operation. Throws if the problem is invalid, or if it is to be run and no selected
/// instance can.
Selection select_instances(Operation& operation, const Settings& settings);

/// The exit status.
enum class Outcome : std::uint8_t { success = 0, wrong_result = 1, error = 2 };

Outcome profile(const std::string& name, Operation& operation, const Settings& settings);

}  // namespace quantkernels::profiler
