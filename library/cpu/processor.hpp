// What this processor can run.
#pragma once

#include "problem/kernel.hpp"

namespace quantkernels::cpu {

DeviceProperties examine();

/// Whether it has AVX-512 VNNI.
bool has_vnni();

/// Whether it has AMX for int8, and Linux lets this process use it. The first call asks.
bool may_use_amx();

/// Follows OMP_NUM_THREADS and omp_set_num_threads.
int default_threads();

}  // namespace quantkernels::cpu
