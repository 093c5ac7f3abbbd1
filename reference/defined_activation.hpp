// The activations' scalar definition, which every kernel matches bit for bit. Its own distance
// from float64 is tested in tests/quantize/formats_test.cpp.
#pragma once

#include <vector>

#include "../../library/numerics/activations.hpp"
#include "reference/quantize.hpp"

namespace quantkernels::reference {

/// activation(gate) × up in fp32. `up` may be absent.
inline HostTensor defined_activation(Activation activation, const HostTensor& gate,
                                     const HostTensor& up) {
  using Defined = Activations<ScalarMath>;
  if (activation == Activation::none) return gate;
  std::vector<float> values = floats_of(gate);
  const std::vector<float> factors = floats_of(up);
  for (std::size_t index = 0; index < values.size(); ++index) {
    float& value = values[index];
    value = activation == Activation::silu   ? Defined::apply<Activation::silu>(value)
            : activation == Activation::gelu ? Defined::apply<Activation::gelu>(value)
                                             : Defined::apply<Activation::gelu_tanh>(value);
    if (up.is_present()) value *= factors[index];
  }
  return tensor_of(DType::fp32, gate.shape(), values);
}

}  // namespace quantkernels::reference
