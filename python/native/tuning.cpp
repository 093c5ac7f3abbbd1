#include <nanobind/stl/string.h>

#include <cstdlib>

#include "call.hpp"

namespace quantkernels::python {
namespace {

bool has_loaded_tuning = false;

nb::list load(const nb::bytes& path) {
  nb::list entries;
  for (const TuningEntry& entry : load_tuning(path.c_str())) {
    entries.append(nb::make_tuple(entry.device, entry.problem, entry.instance, entry.why_skipped));
  }
  has_loaded_tuning = true;
  return entries;
}

const Binding binding([](nb::module_& module) {
  module.def("load_tuning", load);
  module.def("clear_tuning", clear_tuning);
});

}  // namespace

bool may_be_tuned() {
  static const bool environment_names_file = std::getenv("QK_TUNING_FILE") != nullptr;
  return has_loaded_tuning || environment_names_file;
}

}  // namespace quantkernels::python
