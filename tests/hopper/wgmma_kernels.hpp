// One warpgroup's product in bf16, at widths and with majors that no instance uses yet.
#pragma once

#include <vector>

namespace quantkernels::test {

inline constexpr int wgmma_k = 64;

struct WgmmaKernel {
  int n;
  bool a_is_k_major;
  bool b_is_k_major;
  /// out[64, n] = a[64, k] × b[n, k]ᵀ, in device memory.
  void (*launch)(const float* a, const float* b, float* out);
};

std::vector<WgmmaKernel> wgmma_kernels();

}  // namespace quantkernels::test
