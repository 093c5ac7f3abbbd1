// int4, MX and NVFP4 from their definitions: scales of any type, zero points and tensor scales.
#pragma once

#include <optional>

#include "reference/host_tensor.hpp"

namespace quantkernels::reference {

struct Recipe {
  DType format = DType::none;
  Dims block{};  ///< Empty for an operand without scales
  DType scale_type = DType::fp32;
  bool has_zero_points = false;
  std::optional<Dims> tensor_scale_shape{};  ///< Empty for a lone one
  bool rounds_down = false;                  ///< OCP's rule for e8m0
};

/// Absent if the recipe has none.
HostTensor computed_tensor_scale(const HostTensor& real, const Recipe& recipe);

/// With computed scales and zero points. `tensor_scale` may be absent.
HostOperand quantized(const HostTensor& real, const Recipe& recipe, HostTensor tensor_scale);

/// Fills `operand.values` with the codes of `real` under the operand's own scales.
void encode(const HostTensor& real, HostOperand& operand);

HostTensor dequantized(const HostOperand& operand, DType dtype);

}  // namespace quantkernels::reference
