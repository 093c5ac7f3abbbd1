// Validates an output of append_kv or quantize_heads.
#pragma once

#include "api/core/head_operands.hpp"
#include "problem/head_output.hpp"

namespace quantkernels::api::heads {

/// Its scales are taken as given.
inline HeadOutput head_output(const OperandArgument& output, const HeadArgument& values,
                              bool is_paged) {
  output.require_scales_if_integer();
  const DType type = output.values.dtype();
  return {.values = values.view(),
          .scales = scales_of(output, values, is_paged).scales,
          .has_codes = output.values.is_quantized(),
          .computes_scales = false,
          .largest_code = largest_value(type)};
}

/// Whether each scale covers one head and `tokens` tokens of one batch entry or page.
inline bool has_own_scales(const OperandArgument& output, const HeadArgument& values,
                           std::int64_t tokens) {
  const auto is_single = [&](int axis) {
    return output.block[axis] == 1 || output.values.size(axis) <= 1;
  };
  return output.scales.is_present() && output.block[values.token_axis()] == tokens &&
         (values.is_varlen() || is_single(0)) && is_single(values.token_axis() + 1);
}

}  // namespace quantkernels::api::heads
