// Adding entries to a tuning file, so that neither a crash nor another writer loses any.
#pragma once

#include <filesystem>
#include <string>

#include "dispatch/tuning_file.hpp"

namespace quantkernels::profiler {

class TuningOutput {
 public:
  /// Throws if the file is there but is no tuning file, or if it could not be saved.
  explicit TuningOutput(const std::string& path);

  /// Replaces the entry for the same device and problem, and keeps all others.
  void save(const dispatch::TunedProblem& entry) const;

 private:
  std::filesystem::path path_;
};

}  // namespace quantkernels::profiler
