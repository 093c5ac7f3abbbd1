// Quantising attention's queries or keys, with remedies for their outliers.
#pragma once

#include "quantkernels/call.hpp"
#include "quantkernels/quantize_heads.h"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// output = quantise(rotate(input) − mean); `qk_quantize_heads_args` describes each field.
struct QuantizeHeadsArgs {
  Tensor input{};  ///< [batch, tokens, heads, head size]
  Operand output{};
  bool hadamard = false;
  Tensor mean{};  ///< Optional [batch, 1, heads, head size], fp32
  Tensor cu_seqlens{};
  bool scales_given = false;
  bool mean_given = false;

  static constexpr auto c_run = qk_quantize_heads;
  static constexpr auto c_plan = qk_quantize_heads_plan;
  static constexpr auto c_instances = qk_quantize_heads_instances;

  qk_quantize_heads_args to_c() const {
    return {sizeof(qk_quantize_heads_args),
            input.to_c(),
            output.to_c(),
            mean.to_c(),
            cu_seqlens.to_c(),
            hadamard ? 1 : 0,
            scales_given ? 1 : 0,
            mean_given ? 1 : 0,
            0};
  }
};

inline void quantize_heads(const QuantizeHeadsArgs& args, const Context& context = {}) {
  run(args, context);
}

}  // namespace quantkernels
