#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "hopper/wgmma_kernels.hpp"
#include "quantkernels/device.hpp"

namespace quantkernels::test {
namespace {

// Small integers, so that every sum is exact.
TEST(Wgmma, MultipliesOperandsOfEitherMajorAtAnyWidth) {
  const Context gpu{.device = Device::gpu()};
  if (gpu_count() == 0 || device_info(gpu.device).target != "sm_90") {
    GTEST_SKIP() << "this needs an sm_90 GPU";
  }
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed): runs must repeat.
  for (const WgmmaKernel& kernel : wgmma_kernels()) {
    const int b_start = 64 * wgmma_k;
    const int out_start = b_start + kernel.n * wgmma_k;
    std::vector<float> host(out_start + 64 * kernel.n);
    for (float& value : host) value = static_cast<float>(random() % 17) - 8;
    const Buffer memory(gpu.device, host.size() * sizeof(float));
    auto* const data = static_cast<float*>(memory.data());
    copy(data, host.data(), memory.size(), gpu);
    kernel.launch(data, data + b_start, data + out_start);
    copy(host.data(), data, memory.size(), gpu);

    for (int index = 0; index < 64 * kernel.n; ++index) {
      double sum = 0;
      for (int k = 0; k < wgmma_k; ++k) {
        sum +=
            host[index / kernel.n * wgmma_k + k] * host[b_start + index % kernel.n * wgmma_k + k];
      }
      ASSERT_EQ(host[out_start + index], sum)
          << "element " << index << " at n = " << kernel.n << ", K-major: " << kernel.a_is_k_major
          << kernel.b_is_k_major;
    }
  }
}

}  // namespace
}  // namespace quantkernels::test
