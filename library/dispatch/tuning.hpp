// The tuning file that this process follows.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/kernel.hpp"
#include "dispatch/tuning_file.hpp"

namespace quantkernels::dispatch {

/// `why_skipped` is empty for an entry that is in use.
using TuningReport = std::function<void(const TunedProblem& entry, const std::string& why_skipped)>;

/// Reports each entry, and then replaces the tuning. If anything throws, the old one stays.
void load_tuning(const std::string& path, const TuningReport& report);
void clear_tuning();

/// Whether any problem of the operation is tuned. Until something is loaded or cleared, this loads
/// the file that QK_TUNING_FILE names, and throws if that fails.
bool is_tuned(std::string_view operation);

/// The instance's name, which lives as long as the library, or nothing.
std::string_view tuned_instance(const DeviceProperties& device, const std::string& problem);

}  // namespace quantkernels::dispatch
