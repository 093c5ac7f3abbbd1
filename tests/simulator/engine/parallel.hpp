// A loop over the host's cores, on the OpenMP threads that the library and the tests already have.
#pragma once

#include <functional>

namespace simulator {

void for_each_in_parallel(unsigned count, const std::function<void(unsigned)>& body);

}  // namespace simulator
