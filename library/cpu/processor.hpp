// What this processor can run.
#pragma once

#include <cfenv>

#include "base/kernel.hpp"

namespace quantkernels::cpu {

DeviceProperties examine();

/// Follows OMP_NUM_THREADS and omp_set_num_threads.
int default_threads();

/// While it lives, this thread keeps subnormals and rounds to nearest, whatever its caller set.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
};

}  // namespace quantkernels::cpu
