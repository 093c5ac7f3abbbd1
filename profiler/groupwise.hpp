// The options of quantize and dequantize for 4-bit and microscaled operands.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "core/operation.hpp"
#include "reference/groupwise.hpp"

namespace quantkernels::profiler {

struct GroupwiseOptions {
  DType scale_type = DType::fp32;
  bool has_zero_points = false;
  bool has_tensor_scale = false;
  std::string scale_rounding = "up";

  void declare(Options& options) {
    options.type("--scale-type", scale_type, accepted::quantize::scales, "Of the scales");
    options.flag("--zero-points", has_zero_points, "Asymmetric, for int4 and int8");
    options.flag("--tensor-scale", has_tensor_scale, "One for each matrix, as in NVFP4");
  }

  /// Whether the operand is more than 8-bit codes with fp32 scales.
  bool apply_to(DType format) const {
    return is_four_bit(format) || scale_type != DType::fp32 || has_zero_points || has_tensor_scale;
  }

  reference::Recipe recipe(DType format, const Dims& shape, const Dims& block) const {
    reference::Recipe recipe{format,          block, scale_type,
                             has_zero_points, {},    scale_rounding != "up"};
    if (has_tensor_scale) {
      recipe.tensor_scale_shape = std::span(shape.begin(), std::max(shape.size() - 2, 0));
    }
    return recipe;
  }

  /// Gives an operand that has no data its scales' type and its extension.
  Operand extended(Operand operand) const {
    if (operand.block.size() == 0) {
      if (!apply_to(DType::none)) return operand;
      throw std::invalid_argument("--scale-type, --zero-points and --tensor-scale need --block");
    }
    const Dims counts = operand.scales.shape();
    const auto each = recipe(DType::none, operand.values.shape(), {}).tensor_scale_shape;
    operand.scales = {nullptr, scale_type, counts};
    operand.extension = {has_zero_points ? Tensor(nullptr, DType::int8, counts) : Tensor(),
                         each ? Tensor(nullptr, DType::fp32, *each) : Tensor()};
    return operand;
  }

  std::string summary() const {
    return (scale_type != DType::fp32 ? ", " + std::string(to_string(scale_type)) + " scales"
                                      : "") +
           (has_zero_points ? ", zero points" : "") + (has_tensor_scale ? ", tensor scale" : "") +
           (scale_rounding != "up" ? ", floor" : "");
  }
};

}  // namespace quantkernels::profiler
