// Shares work among OpenMP's threads.
#pragma once

#include <cstdint>
#include <functional>

namespace quantkernels::cpu {

/// How many threads take part in `parallel_for`.
inline int worker_count(std::int64_t items, int threads) {
  return items < threads ? static_cast<int>(items) : threads;
}

/// Hands out the items in order, each to the first worker that is free. Workers are numbered from
/// 0 up to `worker_count`. The body must not throw.
void parallel_for(std::int64_t items, int threads,
                  const std::function<void(std::int64_t item, int worker)>& body);

}  // namespace quantkernels::cpu
