// Runs a lambda as a kernel, for the simulator's own tests.
#pragma once

#include <hip/hip_runtime.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace simulator {

struct Blocks {
  unsigned count = 1;
  unsigned threads = 64;
  std::size_t dynamic_lds_bytes = 0;
};

inline void select_gpu(const std::string& target) {
  hipDeviceProp_t properties{};
  for (int device = 0; hipGetDeviceProperties(&properties, device) == hipSuccess; ++device) {
    if (std::string_view(properties.name).ends_with(target)) {
      hipSetDevice(device);
      return;
    }
  }
  throw std::runtime_error("add " + target + " to QK_SIMULATED_GPUS");
}

/// Gives the launch's error, or nothing.
inline std::string run_on(const std::string& target, const Blocks& blocks,
                          const std::function<void()>& body) {
  using Body = const std::function<void()>*;
  select_gpu(target);
  const Kernel kernel{target.c_str(), sizeof(Body),
                      [](const void* parameters) { (**static_cast<const Body*>(parameters))(); }};
  Body parameter = &body;
  void* argument = static_cast<void*>(&parameter);
  const hipError_t error = hipLaunchKernel(&kernel, blocks.count, blocks.threads, &argument,
                                           blocks.dynamic_lds_bytes, nullptr);
  return error == hipSuccess ? "" : hipGetErrorString(error);
}

}  // namespace simulator
