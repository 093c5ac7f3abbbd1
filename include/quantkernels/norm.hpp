// Layer norm and RMS norm over the last axis. norm.h has the formulas and each field's rules.
#pragma once

#include <optional>
#include <string_view>

#include "quantkernels/call.hpp"
#include "quantkernels/dropout.hpp"
#include "quantkernels/norm.h"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

enum class NormKind : qk_norm_kind {
  layer = QK_NORM_LAYER,
  rms = QK_NORM_RMS,  ///< No mean and no bias
};

constexpr std::string_view to_string(NormKind kind) {
  switch (kind) {
    case NormKind::layer: return "layer";
    case NormKind::rms: return "rms";
  }
  return "unknown";
}

/// z = dropout(input + input_bias) + residual, and output = (norm(z) × weight + bias) × smoothing.
/// Only `input` and `output` are required.
struct NormArgs {
  NormKind kind = NormKind::layer;
  Tensor input{};       ///< [..., width]; fp32, fp16, bf16 or fp64
  Tensor input_bias{};  ///< [width], in fp32 or the input's type, as the other vectors are
  Tensor residual{};
  Tensor weight{};
  Tensor bias{};
  Tensor smoothing{};
  Operand output{};  ///< Like the input, or in FP8 or int8
  Tensor sum{};      ///< Gets z. It may be the residual itself.
  Tensor mean{};     ///< One per row, for the backward call; fp32, or fp64 for an fp64 input
  Tensor rstd{};
  Tensor amax{};                      ///< One fp32: gets the output's largest real magnitude.
  std::optional<double> eps{};        ///< 1e-5 unless given, or 1e-6 for RMS norm
  bool zero_centered_weight = false;  ///< Multiplies by 1 + weight.
  Dropout dropout{};
  bool dropout_after = false;    ///< Applies the dropout to the output instead of the input.
  bool scales_given = false;     ///< Reads the output's scales instead of computing them.
  bool pow2 = false;             ///< Rounds each computed scale up to a power of two.
  float max_value = 0;           ///< 0 is the format's largest value.
  bool accumulate_amax = false;  ///< Keeps the larger of this amax and the value already there.

  static constexpr auto c_run = qk_norm;
  static constexpr auto c_plan = qk_norm_plan;
  static constexpr auto c_instances = qk_norm_instances;

  qk_norm_args to_c() const {
    return {sizeof(qk_norm_args),
            static_cast<qk_norm_kind>(kind),
            zero_centered_weight ? 1 : 0,
            input.to_c(),
            input_bias.to_c(),
            residual.to_c(),
            weight.to_c(),
            bias.to_c(),
            smoothing.to_c(),
            output.to_c(),
            sum.to_c(),
            mean.to_c(),
            rstd.to_c(),
            amax.to_c(),
            dropout.to_c(),
            eps.value_or(0.0),
            eps ? 1 : 0,
            dropout_after ? 1 : 0,
            scales_given ? 1 : 0,
            pow2 ? 1 : 0,
            max_value,
            accumulate_amax ? 1 : 0};
  }
};

inline void norm(const NormArgs& args, const Context& context = {}) { run(args, context); }

/// The gradients of `norm`, each optional. Fields of the same name take what the forward call took.
struct NormBackwardArgs {
  NormKind kind = NormKind::layer;
  Tensor input{};  ///< z: the forward call's sum, or its input if that is all z was
  Tensor weight{};
  Tensor smoothing{};
  Tensor mean{};  ///< For layer norm
  Tensor rstd{};
  Tensor grad_output{};  ///< Like the input. For a quantised output, that of its real values.
  Tensor grad_sum{};     ///< Optional: what reaches z along the residual stream
  Tensor grad_input{};
  Tensor grad_input_bias{};
  Tensor grad_residual{};  ///< Equals grad_input unless dropout comes before the norm.
  Tensor grad_weight{};
  Tensor grad_bias{};
  bool zero_centered_weight = false;
  Dropout dropout{};
  bool dropout_after = false;

  static constexpr auto c_run = qk_norm_backward;
  static constexpr auto c_plan = qk_norm_backward_plan;
  static constexpr auto c_instances = qk_norm_backward_instances;

  qk_norm_backward_args to_c() const {
    return {sizeof(qk_norm_backward_args),
            static_cast<qk_norm_kind>(kind),
            zero_centered_weight ? 1 : 0,
            input.to_c(),
            weight.to_c(),
            smoothing.to_c(),
            mean.to_c(),
            rstd.to_c(),
            grad_output.to_c(),
            grad_sum.to_c(),
            grad_input.to_c(),
            grad_input_bias.to_c(),
            grad_residual.to_c(),
            grad_weight.to_c(),
            grad_bias.to_c(),
            dropout.to_c(),
            dropout_after ? 1 : 0,
            0};
  }
};

inline void norm_backward(const NormBackwardArgs& args, const Context& context = {}) {
  run(args, context);
}

}  // namespace quantkernels
