// What this processor can run.
#pragma once

#include "base/kernel.hpp"

namespace quantkernels::cpu {

DeviceProperties examine();

/// Follows OMP_NUM_THREADS and omp_set_num_threads.
int default_threads();

}  // namespace quantkernels::cpu
