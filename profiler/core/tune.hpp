// qk-profile tune: times a list of problems, and saves each one's fastest instance.
#pragma once

#include <string>

#include "core/profile.hpp"

namespace quantkernels::profiler {

struct TuneSettings {
  std::string problems;  ///< A path, or "-" for standard input
  std::string out;
  bool shows_losers = false;
  Settings run;  ///< What is set here replaces a line's own.

  void declare(Options& options);
};

/// Throws before timing anything if a line or the output is at fault.
Outcome tune(const TuneSettings& settings);

}  // namespace quantkernels::profiler
