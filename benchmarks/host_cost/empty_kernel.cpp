#include "empty_kernel.hpp"

#include "gpu/arch/thread.hpp"
#include "gpu/arch/vendor.hpp"

namespace {

__global__ void empty_kernel() {}

}  // namespace

void launch_empty_kernel() {
  quantkernels::gpu::check(QK_GPU(LaunchKernel)(reinterpret_cast<const void*>(empty_kernel),
                                                dim3(1), dim3(32), nullptr, 0, nullptr),
                           "launch a kernel");
}
