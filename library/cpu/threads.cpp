#include "cpu/threads.hpp"

#include <omp.h>

#include <atomic>

#include "cpu/processor.hpp"

namespace quantkernels::cpu {

void parallel_for(std::int64_t items, int threads,
                  const std::function<void(std::int64_t item, int worker)>& body) {
  const int workers = worker_count(items, threads);
  std::atomic<std::int64_t> next = 0;
  // The team keeps its full size, because libgomp ends the threads that a smaller team leaves out.
#pragma omp parallel num_threads(threads) if (workers > 1)
  if (const int worker = omp_get_thread_num(); worker < workers) {
    const DefaultFloatMode float_mode;
    for (std::int64_t item = next++; item < items; item = next++) body(item, worker);
  }
}

}  // namespace quantkernels::cpu
