// The one file that the project's own compiler builds, so that there is one OpenMP runtime.
#include "engine/parallel.hpp"

namespace simulator {

void for_each_in_parallel(unsigned count, const std::function<void(unsigned)>& body) {
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (unsigned index = 0; index < count; ++index) body(index);
}

}  // namespace simulator
