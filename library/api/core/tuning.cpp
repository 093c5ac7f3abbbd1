// The entry points that steer the choice of instances, and that watch it.
#include "dispatch/tuning.hpp"

#include "api/core/boundary.hpp"
#include "dispatch/log.hpp"
#include "quantkernels/tuning.h"

namespace api = quantkernels::api;
namespace dispatch = quantkernels::dispatch;

qk_status qk_load_tuning(const char* path, qk_tuning_visitor visit, void* user_data) {
  const auto report = [&](const dispatch::TunedProblem& entry, const std::string& why_skipped) {
    const qk_tuning_entry seen{.struct_size = sizeof(qk_tuning_entry),
                               .device = entry.device.c_str(),
                               .problem = entry.problem.c_str(),
                               .instance = entry.instance.c_str(),
                               .why_skipped = why_skipped.empty() ? nullptr : why_skipped.c_str()};
    if (visit != nullptr) visit(&seen, user_data);
  };
  return api::guarded("load_tuning", [&] {
    api::require_pointer("path", path);
    dispatch::load_tuning(path, report);
  });
}

qk_status qk_clear_tuning() { return api::guarded("clear_tuning", dispatch::clear_tuning); }

void qk_set_logger(qk_logger log, void* user_data) { dispatch::set_logger(log, user_data); }
