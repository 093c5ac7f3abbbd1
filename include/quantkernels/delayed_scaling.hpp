// Delayed scaling: each step casts with a multiplier that earlier steps' maxima gave.
#pragma once

#include "quantkernels/call.hpp"
#include "quantkernels/delayed_scaling.h"
#include "quantkernels/quantize.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// output = cast(input × multiplier), which saturates, and amax = max |input|, in one pass.
struct QuantMaxArgs {
  Tensor input{};       ///< fp32, fp16 or bf16
  Tensor multiplier{};  ///< One fp32, on the device
  Tensor output{};      ///< The input's shape, in an 8-bit type
  Tensor amax{};        ///< One fp32, or one of the input's type, for which a GPU needs workspace
  Tensor scale{};       ///< Optional, one fp32: gets 1 / multiplier.
  Tensor transposed{};  ///< Optional: gets output with its last two axes swapped.
  bool accumulate_amax = false;  ///< Keeps the larger of this amax and the value already there.
  Rounding rounding = Rounding::by_format;
  bool nan_to_zero = false;

  static constexpr auto c_run = qk_quant_max;
  static constexpr auto c_plan = qk_quant_max_plan;
  static constexpr auto c_instances = qk_quant_max_instances;

  qk_quant_max_args to_c() const {
    return {sizeof(qk_quant_max_args),
            input.to_c(),
            multiplier.to_c(),
            output.to_c(),
            amax.to_c(),
            scale.to_c(),
            transposed.to_c(),
            accumulate_amax ? 1 : 0,
            static_cast<qk_rounding>(rounding),
            nan_to_zero ? 1 : 0,
            0};
  }
};

inline void quant_max(const QuantMaxArgs& args, const Context& context = {}) { run(args, context); }

/// For each tensor, multiplier = largest / max(history) / 2^margin, unless that maximum is zero or
/// not finite. Then the history moves one place on, and its first entry becomes 0.
struct UpdateMultipliersArgs {
  Tensor history{};           ///< fp32 [tensors, length]; entry 0 is this step's amax.
  Tensor multipliers{};       ///< fp32 [tensors]
  DType dtype = DType::none;  ///< The 8-bit type whose largest value is meant
  int margin = 0;             ///< -16 to 16
  Tensor max_values{};  ///< Optional fp32 [tensors]: replaces `largest`, as for mixed formats.
  Tensor scales{};      ///< Optional fp32 [tensors]: gets 1 / multiplier.

  static constexpr auto c_run = qk_update_multipliers;
  static constexpr auto c_plan = qk_update_multipliers_plan;
  static constexpr auto c_instances = qk_update_multipliers_instances;

  qk_update_multipliers_args to_c() const {
    return {sizeof(qk_update_multipliers_args),
            history.to_c(),
            multipliers.to_c(),
            static_cast<qk_dtype>(dtype),
            margin,
            max_values.to_c(),
            scales.to_c()};
  }
};

inline void update_multipliers(const UpdateMultipliersArgs& args, const Context& context = {}) {
  run(args, context);
}

}  // namespace quantkernels
