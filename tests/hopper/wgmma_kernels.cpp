#include "hopper/wgmma_kernels.hpp"

#include <array>

#include "generated/wgmma/n200.hpp"
#include "generated/wgmma/n24.hpp"
#include "generated/wgmma/n8.hpp"
#include "gpu/hopper/async/barriers.hpp"
#include "gpu/hopper/wgmma/mma.hpp"

namespace quantkernels::test {
namespace {

using namespace gpu;
using namespace gpu::hopper;

template <Major major, int size>
struct StoredOperand {
  static constexpr bool is_k_major = major == Major::k;

  QK_DEVICE void fill(const float* from) {
    for (int index = thread_index(); index < size * wgmma_k; index += warpgroup_size) {
      const int mn = index / wgmma_k;
      const int k = index % wgmma_k;
      (is_k_major ? tile.at(mn, k) : tile.at(k, mn)) = Bf16::from(from[index]);
    }
  }

  QK_DEVICE auto operand() const {
    if constexpr (is_k_major) {
      return k_major(tile);
    } else {
      return mn_major(tile);
    }
  }

  SharedTile<Bf16, is_k_major ? size : wgmma_k, is_k_major ? wgmma_k : (size + 63) / 64 * 64> tile;
};

template <int n, Major a_major, Major b_major>
__global__ void multiply(const float* a, const float* b, float* out) {
  __shared__ StoredOperand<a_major, warpgroup_rows> left;
  __shared__ StoredOperand<b_major, n> right;
  left.fill(a);
  right.fill(b);
  fence_async_proxy();
  block_barrier();

  Accumulator<n> product;
  mma_async(product, left.operand(), right.operand());
  mma_wait<0>(product);
  product.for_each([&](float value, int i, int j) {
    out[row_of_thread(i) * n + product.first_column() + product.column_offset(j)] = value;
  });
}

template <int n, Major a_major, Major b_major>
WgmmaKernel kernel() {
  return {n, a_major == Major::k, b_major == Major::k,
          [](const float* a, const float* b, float* out) {
            std::array arguments{static_cast<void*>(&a), static_cast<void*>(&b),
                                 static_cast<void*>(&out)};
            cudaLaunchKernel(multiply<n, a_major, b_major>, 1, warpgroup_size, arguments.data());
          }};
}

}  // namespace

std::vector<WgmmaKernel> wgmma_kernels() {
  using enum Major;
  return {kernel<8, k, k>(),   kernel<8, mn, mn>(), kernel<24, mn, k>(),
          kernel<24, k, mn>(), kernel<200, k, k>(), kernel<200, mn, mn>()};
}

}  // namespace quantkernels::test
