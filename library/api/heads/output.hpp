// Validates an output of append_kv or quantize_heads.
#pragma once

#include "api/core/head_operands.hpp"
#include "base/messages.hpp"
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

/// Checks an optional [heads or a divisor of them, size].
inline ChannelFactors channel_factors_of(const Argument& factors, int heads, int size) {
  if (!factors.is_present()) return {};
  factors.require_rank(2, "[kv heads, head size]");
  const std::int64_t groups = factors.size(0);
  if (factors.size(1) != size || (groups == 0 ? heads != 0 : heads % groups != 0)) {
    fail(Status::invalid, "{} does not suit {} heads of size {}; give it a row for each kv head",
         factors.described(), heads, size);
  }
  factors.require_adjacent_last_axis();
  factors.require_type({DType::fp32});
  return {{static_cast<const float*>(factors.data()), 0, factors.stride(0), true},
          DivisorOf(heads == 0 ? 1 : static_cast<int>(heads / groups))};
}

}  // namespace quantkernels::api::heads
