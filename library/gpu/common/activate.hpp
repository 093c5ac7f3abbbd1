// An activation that is chosen at run time, on the values that a thread holds.
#pragma once

#include "gpu/arch/thread.hpp"
#include "numerics/activations.hpp"

namespace quantkernels::gpu::inline common {

template <Activation activation, int count>
QK_DEVICE void activate_with(float (&values)[count]) {
  QK_UNROLL
  for (float& value : values) value = Activations<ScalarMath>::apply<activation>(value);
}

/// Leaves the values as they are for `clamped_swiglu`, which needs up too.
template <int count>
QK_DEVICE void activate(Activation activation, float (&values)[count]) {
  switch (activation) {
    case Activation::silu: activate_with<Activation::silu>(values); break;
    case Activation::gelu: activate_with<Activation::gelu>(values); break;
    case Activation::gelu_tanh: activate_with<Activation::gelu_tanh>(values); break;
    default: break;
  }
}

}  // namespace quantkernels::gpu::inline common
