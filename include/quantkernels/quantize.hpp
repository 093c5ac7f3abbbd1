// Conversion between real values and a quantised operand, with any block shape.
#pragma once

#include "quantkernels/call.hpp"
#include "quantkernels/quantize.h"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// Per block: scale = amax / the format's largest value, and value = cast(input × (1 / scale)).
struct QuantizeArgs {
  Tensor input{};             ///< fp32, fp16 or bf16
  Operand output{};           ///< The input's shape. Without scales this is a saturating cast.
  bool scales_given = false;  ///< Reads output.scales instead of computing them.

  static constexpr auto c_run = qk_quantize;
  static constexpr auto c_plan = qk_quantize_plan;
  static constexpr auto c_instances = qk_quantize_instances;

  qk_quantize_args to_c() const {
    return {sizeof(qk_quantize_args), input.to_c(), output.to_c(), scales_given ? 1 : 0};
  }
};

inline void quantize(const QuantizeArgs& args, const Context& context = {}) { run(args, context); }

/// output = value × scale
struct DequantizeArgs {
  Operand input{};
  Tensor output{};  ///< The input's shape; fp32, fp16 or bf16

  static constexpr auto c_run = qk_dequantize;
  static constexpr auto c_plan = qk_dequantize_plan;
  static constexpr auto c_instances = qk_dequantize_instances;

  qk_dequantize_args to_c() const {
    return {sizeof(qk_dequantize_args), input.to_c(), output.to_c()};
  }
};

inline void dequantize(const DequantizeArgs& args, const Context& context = {}) {
  run(args, context);
}

}  // namespace quantkernels
