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
};

/// The exit status.
enum class Outcome : std::uint8_t { success = 0, wrong_result = 1, error = 2 };

/// Throws if the problem is invalid, or if no selected instance can run it.
Outcome profile(const std::string& name, Operation& operation, const Settings& settings);

}  // namespace quantkernels::profiler
