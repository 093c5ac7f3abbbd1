// Conversion between real values and a quantised operand, with any block shape.
#pragma once

#include <string_view>

#include "quantkernels/call.hpp"
#include "quantkernels/quantize.h"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

enum class Rounding : qk_rounding {
  by_format = QK_ROUNDING_DEFAULT,  ///< `nearest_away` for hif8, and otherwise `nearest_even`
  nearest_even = QK_ROUNDING_NEAREST_EVEN,
  nearest_away = QK_ROUNDING_NEAREST_AWAY,
  hybrid = QK_ROUNDING_HYBRID,
};

constexpr std::string_view to_string(Rounding rounding) {
  switch (rounding) {
    case Rounding::by_format: return "by_format";
    case Rounding::nearest_even: return "nearest_even";
    case Rounding::nearest_away: return "nearest_away";
    case Rounding::hybrid: return "hybrid";
  }
  return "unknown";
}

enum class Activation : qk_activation {
  none = QK_ACTIVATION_NONE,
  silu = QK_ACTIVATION_SILU,
  gelu = QK_ACTIVATION_GELU,
  gelu_tanh = QK_ACTIVATION_GELU_TANH,
};

constexpr std::string_view to_string(Activation activation) {
  switch (activation) {
    case Activation::none: return "none";
    case Activation::silu: return "silu";
    case Activation::gelu: return "gelu";
    case Activation::gelu_tanh: return "gelu_tanh";
  }
  return "unknown";
}

/// Per block: scale = amax / max_value, and value = cast(x × (1 / scale)), which saturates.
/// x is the input, or activation(input) × up. See `qk_quantize_args`.
struct QuantizeArgs {
  Tensor input{};             ///< fp32, fp16 or bf16
  Operand output{};           ///< The input's shape, in an 8-bit type. Without scales, a cast.
  bool scales_given = false;  ///< Reads the scales instead of computing them.
  Rounding rounding = Rounding::by_format;
  bool nan_to_zero = false;
  bool pow2 = false;    ///< Rounds each computed scale up to a power of two.
  float max_value = 0;  ///< 0 is the format's largest value, or 15 for hif8.
  Activation activation = Activation::none;
  Tensor up{};           ///< Optional, with an activation
  Operand transposed{};  ///< Optional: x with its last two axes swapped, from the same read
  Tensor cu_seqlens{};   ///< Optional int32 [sequences + 1], for a packed batch

  static constexpr auto c_run = qk_quantize;
  static constexpr auto c_plan = qk_quantize_plan;
  static constexpr auto c_instances = qk_quantize_instances;

  qk_quantize_args to_c() const {
    return {sizeof(qk_quantize_args),
            input.to_c(),
            output.to_c(),
            scales_given ? 1 : 0,
            static_cast<qk_rounding>(rounding),
            nan_to_zero ? 1 : 0,
            pow2 ? 1 : 0,
            max_value,
            static_cast<qk_activation>(activation),
            up.to_c(),
            transposed.to_c(),
            cu_seqlens.to_c()};
  }
};

inline void quantize(const QuantizeArgs& args, const Context& context = {}) { run(args, context); }

/// output = value × scale
struct DequantizeArgs {
  Operand input{};
  Tensor output{};      ///< The input's shape; fp32, fp16 or bf16
  Tensor cu_seqlens{};  ///< Optional int32 [sequences + 1], for a packed batch

  static constexpr auto c_run = qk_dequantize;
  static constexpr auto c_plan = qk_dequantize_plan;
  static constexpr auto c_instances = qk_dequantize_instances;

  qk_dequantize_args to_c() const {
    return {sizeof(qk_dequantize_args), input.to_c(), output.to_c(), cu_seqlens.to_c()};
  }
};

inline void dequantize(const DequantizeArgs& args, const Context& context = {}) {
  run(args, context);
}

}  // namespace quantkernels
