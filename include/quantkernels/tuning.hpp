// Choosing instances by the times that `qk-profile tune` measured.
#pragma once

#include <string>
#include <vector>

#include "quantkernels/error.hpp"
#include "quantkernels/tuning.h"

namespace quantkernels {

/// See `qk_tuning_entry`.
struct TuningEntry {
  std::string device;
  std::string problem;
  std::string instance;
  std::string why_skipped;

  bool is_used() const { return why_skipped.empty(); }
};

/// See `qk_load_tuning`. Returns the file's entries, those that were skipped included.
inline std::vector<TuningEntry> load_tuning(const std::string& path) {
  std::vector<TuningEntry> entries;
  const auto collect = [](const qk_tuning_entry* seen, void* list) {
    static_cast<std::vector<TuningEntry>*>(list)->push_back(
        {seen->device, seen->problem, seen->instance,
         seen->why_skipped != nullptr ? seen->why_skipped : ""});
  };
  detail::throw_on_failure(qk_load_tuning(path.c_str(), collect, &entries));
  return entries;
}

inline void clear_tuning() { detail::throw_on_failure(qk_clear_tuning()); }

}  // namespace quantkernels
