// The activations of a GEMM's epilogue that are made of a sigmoid.
#pragma once

#include <cfloat>
#include <cmath>

#include "gpu/arch/exponential.hpp"
#include "gpu/arch/maximum.hpp"
#include "quantkernels/quantize.hpp"

namespace quantkernels::gpu::inline common {

/// SiLU, tanh GELU and gpt-oss's activation are all x × sigmoid(a x + b x³), so one unrolled body
/// serves them. Tensor cores may be waiting for it, so it uses the hardware's exponential.
class SigmoidActivation {
 public:
  QK_DEVICE explicit SigmoidActivation(Activation activation) {
    if (activation == Activation::gelu_tanh) {
      linear_ *= 1.59576912F;
      cubic_ = linear_ * 0.044715F;
    } else if (activation == Activation::clamped_swiglu) {
      linear_ *= 1.702F;
      limit_ = 7;
      up_offset_ = 1;
    }
  }

  QK_DEVICE float operator()(float x) const {
    return x * fast_reciprocal(1 + fast_exp2(x * __builtin_fmaf(x * cubic_, x, linear_)));
  }

  QK_DEVICE float operator()(float gate, float up) const {
    return (*this)(min_or_nan(gate, limit_)) *
           (max_or_nan(min_or_nan(up, limit_), -limit_) + up_offset_);
  }

 private:
  float linear_ = -1.44269504F;  // In log2 units
  float cubic_ = -FLT_MIN;       // 0 would make an infinite x NaN.
  float limit_ = INFINITY;
  float up_offset_ = 0;
};

}  // namespace quantkernels::gpu::inline common
