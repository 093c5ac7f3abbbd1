// cap × tanh(logit / cap). The hardware's tanh keeps 11 bits, too few for a logit of 50.
#pragma once

#include <numbers>

#include "gpu/arch/exponential.hpp"

namespace quantkernels::gpu::inline common {

/// Logits and the cap may be in any base, if it is the same.
class SoftCap {
 public:
  /// `by_exponential` is off by about 2⁻²² of the cap, which shows only past this.
  static constexpr int largest_modest_cap = 256;

  QK_DEVICE explicit SoftCap(float cap) : cap_(cap), inverse_(1.0F / cap) {}

  QK_DEVICE float operator()(float logit) const {
    const float square = (logit * inverse_) * (logit * inverse_);
    const float series = 1 + square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
    return square < 1.0F / 16 ? logit * series : by_exponential(logit);
  }

  QK_DEVICE float by_exponential(float logit) const {
    const float growth = fast_exp2(logit * (inverse_ * 2 * std::numbers::log2e_v<float>));
    return __builtin_fmaf(fast_reciprocal(growth + 1), -2 * cap_, cap_);
  }

 private:
  float cap_;
  float inverse_;
};

}  // namespace quantkernels::gpu::inline common
