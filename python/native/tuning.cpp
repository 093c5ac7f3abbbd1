#include <nanobind/stl/string.h>

#include <cstdlib>
#include <optional>

#include "call.hpp"

namespace quantkernels::python {
namespace {

/// Empty until this module loads or clears a file, which the library then follows instead of the
/// environment's.
std::optional<bool> uses_own_file;

nb::list load(const nb::bytes& path) {
  nb::list entries;
  bool uses_any = false;
  for (const TuningEntry& entry : load_tuning(path.c_str())) {
    entries.append(nb::make_tuple(entry.device, entry.problem, entry.instance, entry.why_skipped));
    uses_any = uses_any || entry.why_skipped.empty();
  }
  uses_own_file = uses_any;
  return entries;
}

void clear() {
  clear_tuning();
  uses_own_file = false;
}

}  // namespace

void define_tuning(nb::module_& module) {
  module.def("load_tuning", load);
  module.def("clear_tuning", clear);
}

bool may_be_tuned() {
  static const bool environment_names_file = std::getenv("QK_TUNING_FILE") != nullptr;
  return uses_own_file.value_or(environment_names_file);
}

}  // namespace quantkernels::python
