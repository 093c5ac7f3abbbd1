// The format of a tuning file. The library reads it, and qk-profile also writes it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quantkernels::dispatch {

/// The fastest instance for one problem on one model of device.
struct TunedProblem {
  std::string device;
  std::string problem;  ///< The operation and its options, as the log words them.
  std::string instance;
  // What was measured, for people to read; each may be left out.
  double microseconds = 0;
  std::string default_instance{};
  double default_microseconds = 0;
};

/// GPUs of one name can differ in their units, as a partitioned one does.
std::string tuning_device_name(std::string_view name, std::string_view target, int gpu_units);

/// Throws an Error that names the file and what is wrong with it.
std::vector<TunedProblem> read_tuning_file(const std::string& path);

/// Throws if the file would be too large to read back.
std::string tuning_file_text(std::span<const TunedProblem> entries);

}  // namespace quantkernels::dispatch
