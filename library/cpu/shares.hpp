// Divides memory-bound work evenly among OpenMP's threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/processor.hpp"

namespace quantkernels::cpu {

/// Where share `index` begins, when `items` are divided into `shares` that differ by at most one.
inline std::int64_t share_start(std::int64_t items, std::int64_t shares, std::int64_t index) {
  return items / shares * index + std::min(items % shares, index);
}

/// Calls `body(first, end, worker)` once for each worker. The body must not throw.
/// A thread always gets the same share, which the operation before has often left in its cache.
template <class Body>
void for_each_share(std::int64_t items, int workers, int threads, const Body& body) {
  // The team keeps its full size, as in parallel_for.
#pragma omp parallel for schedule(static, 1) num_threads(threads) if (workers > 1)
  for (int worker = 0; worker < workers; ++worker) {
    const DefaultFloatMode float_mode;
    body(share_start(items, workers, worker), share_start(items, workers, worker + 1), worker);
  }
}

}  // namespace quantkernels::cpu
