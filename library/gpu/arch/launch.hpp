// Launching a kernel on a call's stream.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "base/kernel.hpp"
#include "gpu/arch/thread.hpp"
#include "gpu/arch/vendor.hpp"

namespace quantkernels::gpu::inline arch {

/// HIP counts a launch's threads in 32 bits. A kernel with more work than this loops over it.
inline constexpr int max_blocks = (1 << 22) - 1;

struct Grid {
  int blocks = 0;
  int threads;
  int shared_bytes = 0;  ///< The same in every launch of one kernel, or see below.
  /// Programmatic dependent launch, from sm_90. See `wait_for_previous_kernel`.
  bool uses_pdl = false;
  int cluster_blocks = 1;    ///< More than one needs sm_90.
  int max_shared_bytes = 0;  ///< For a kernel whose launches differ in `shared_bytes`
};

#if defined(QK_HIP)

template <class Target, auto kernel, class Parameters>
void launch(const Grid& grid, const Launch& call, const Parameters& parameters) {
  void* argument = static_cast<void*>(const_cast<Parameters*>(&parameters));
#if defined(QK_SIMULATED_TARGET)
  const void* handle = &simulator::kernel_handle<kernel, Parameters>;
#else
  const void* handle = reinterpret_cast<const void*>(kernel);
#endif
  check(hipLaunchKernel(handle, dim3(grid.blocks), dim3(grid.threads), &argument, grid.shared_bytes,
                        static_cast<Stream>(call.stream)),
        "launch a kernel");
}

#else

/// NVIDIA kernels get 48 KiB unless they ask, once per device.
template <auto kernel>
void allow_shared_memory(int bytes, int device) {
  static std::atomic<std::uint64_t> allowed_devices{0};
  const std::uint64_t bit = device < 64 ? std::uint64_t{1} << device : 0;
  if (bytes <= 48 * 1024 || (allowed_devices.load() & bit) != 0) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "reserve shared memory");
  allowed_devices |= bit;
}

template <class Target, auto kernel, class Parameters>
void launch(const Grid& grid, const Launch& call, const Parameters& parameters) {
  allow_shared_memory<kernel>(std::max(grid.shared_bytes, grid.max_shared_bytes),
                              call.device.index);

  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned attribute_count = 0;
  if (grid.uses_pdl && Target::has_pdl) {
    attributes[attribute_count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[attribute_count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster_blocks > 1) {
    attributes[attribute_count].id = cudaLaunchAttributeClusterDimension;
    attributes[attribute_count++].val.clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1,
                                                    1};
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(grid.blocks),
                                  .blockDim = dim3(grid.threads),
                                  .dynamicSmemBytes = static_cast<std::size_t>(grid.shared_bytes),
                                  .stream = static_cast<Stream>(call.stream),
                                  .attrs = attributes.data(),
                                  .numAttrs = attribute_count};
  void* argument = static_cast<void*>(const_cast<Parameters*>(&parameters));
  check(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), &argument),
        "launch a kernel");
}

#endif

/// Gives the grid any number of blocks, in several launches if need be. `parameters.first_block`
/// numbers them.
template <class Target, auto kernel, class Parameters>
void launch_in_parts(std::int64_t blocks, Grid grid, const Launch& call, Parameters& parameters) {
  for (std::int64_t first = 0; first < blocks; first += max_blocks) {
    parameters.first_block = first;
    grid.blocks = static_cast<int>(std::min<std::int64_t>(blocks - first, max_blocks));
    launch<Target, kernel>(grid, call, parameters);
  }
}

}  // namespace quantkernels::gpu::inline arch
