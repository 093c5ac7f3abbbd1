#include "cpu/processor.hpp"

#include <omp.h>

namespace quantkernels::cpu {
namespace {

// Each test covers the features that Highway compiles that target with.
std::vector<std::string> runnable_targets() {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  if (avx512) return {"avx512", "avx2", "generic"};
  if (avx2) return {"avx2", "generic"};
  return {"generic"};
#elif defined(__aarch64__)
  return {"neon"};
#else
  return {"generic"};
#endif
}

}  // namespace

DeviceProperties examine() {
  return {.name = "CPU", .targets = runnable_targets(), .compute_units = default_threads()};
}

int default_threads() { return omp_get_max_threads(); }

}  // namespace quantkernels::cpu
