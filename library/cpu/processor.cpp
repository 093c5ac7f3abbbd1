#include "cpu/processor.hpp"

#include <omp.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace quantkernels::cpu {
namespace {

#if defined(__x86_64__)
/// Linux ends a process that uses the tile registers without having asked.
bool obtain_amx() {
  constexpr unsigned bf16_tiles_and_int8 = 1U << 22U | 3U << 24U;
  constexpr long request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which old headers lack.
  constexpr long tile_data = 18;               // XFEATURE_XTILEDATA
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & bf16_tiles_and_int8) == bf16_tiles_and_int8 &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

// Each test covers the features that Highway compiles that target with.
std::vector<std::string> runnable_targets() {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  const bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
  if (bf16 && obtain_amx()) return {"amx", "vnni", "avx512", "avx2", "generic"};
  // Intel's bf16 dot product is no faster than its two FMAs.
  if (bf16 && __builtin_cpu_is("amd")) {
    return {"avx512bf16", "vnni", "avx512", "avx2", "generic"};
  }
  if (vnni) return {"vnni", "avx512", "avx2", "generic"};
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
