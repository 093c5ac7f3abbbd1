// Which layout of some weights a device multiplies fastest. prepack.hpp converts to it.
#pragma once

#include "quantkernels/device.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// See `qk_fastest_layout`.
inline WeightLayout fastest_layout(const Operand& weights, DType a_type, Device device) {
  const qk_operand operand = weights.to_c();
  qk_layout layout = QK_LAYOUT_PLAIN;
  detail::throw_on_failure(
      qk_fastest_layout(&operand, static_cast<qk_dtype>(a_type), device.to_c(), &layout));
  return static_cast<WeightLayout>(layout);
}

}  // namespace quantkernels
