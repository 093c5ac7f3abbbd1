// Validated calls of norm and norm_backward, as every back end's kernels take them.
//
// Arithmetic is in NormReal<Input>, which is also the statistics' type. An output may alias an
// input exactly, so a kernel writes an element only after its last read of it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/kernel.hpp"
#include "formats/scales.hpp"
#include "numerics/hadamard.hpp"
#include "problem/norm_tensors.hpp"
#include "problem/seeded_dropout.hpp"
#include "quantkernels/norm.h"

namespace quantkernels::inline problem {

template <class Input>
using NormReal = std::conditional_t<std::is_same_v<Input, double>, double, float>;

enum class DropoutPlace { none, before, after };

struct NormDropout : SeededDropout {
  DropoutPlace place = DropoutPlace::none;
  RowTensor mask;  ///< Bytes, of which 0 drops. If present, it replaces the Philox stream.
};

/// What the two directions have in common.
struct NormRows {
  DType type = DType::none;
  std::int64_t rows = 0;
  int width = 0;  ///< At most QK_NORM_MAX_WIDTH
  bool is_rms = false;
  float weight_offset = 0;  ///< Added to the weight: 1 if that is present and zero-centred, or 0.
  RowTensor input;
  ColumnVector weight;
  ColumnVector smoothing;
  RowTensor mean;  ///< Rows of one element
  RowTensor rstd;
  NormDropout dropout;

  InstanceKey key() const { return InstanceKey({type}); }
};

enum class NormScales {
  none,  ///< The output has the input's type, or is a plain cast.
  given,
  computed,
};

/// z = dropout(input + input_bias) + residual
/// y = dropout((z − mean) × rstd × (weight + weight_offset) + bias) × smoothing
/// An 8-bit output is cast(rotate(fp32(y)) × (1 / scale)), exactly as quantize does it.
struct NormProblem : NormRows {
  static constexpr const char* operation = "norm";
  static constexpr int scale_block = QK_NORM_SCALE_BLOCK;

  double eps = 0;
  ColumnVector input_bias;
  ColumnVector bias;
  RowTensor residual;
  RowTensor sum;
  RowTensor output;
  DType output_type = DType::none;  ///< `type`, int8, or one of the four FP8 types, if it is built

  NormScales scale_source = NormScales::none;
  bool has_block_scales = false;  ///< One per `scale_block` columns; otherwise one per row
  std::int64_t block_stride = 0;  ///< Between one row's scales
  ScaleRule rule{};
  RowTensor scales;  ///< Given ones may have strides of 0.

  bool has_amax = false;
  bool accumulates_amax = false;
  float* amax = nullptr;  ///< The largest MagnitudeBits of fp32(y); any NaN will do for a NaN.

  Hadamard hadamard;  ///< Only for an 8-bit output, and not for fp64. It precedes amax.

  bool is_quantized() const { return output_type != type; }

  /// With no rows, amax is still set. Rows of no columns have mean 0, variance 0 and scale 1.
  bool is_empty() const { return rows == 0 && !has_amax; }
};

/// dy = dropout(grad_output × smoothing), g = dy × (weight + weight_offset), ẑ = (z − mean) × rstd
/// dz = rstd × (g − mean(g) − ẑ × mean(g × ẑ)) + grad_sum, without mean(g) for RMS norm
/// grad_residual = dz, and grad_input = dropout(dz); `dropout.place` says which dropout applies.
/// grad_weight = Σ dy × ẑ, grad_bias = Σ dy, grad_input_bias = Σ grad_input before its rounding.
/// Any of the five may be absent.
struct NormBackwardProblem : NormRows {
  static constexpr const char* operation = "norm_backward";

  RowTensor grad_output;
  RowTensor grad_sum;
  RowTensor grad_input;
  RowTensor grad_residual;
  ColumnVector grad_weight;
  ColumnVector grad_bias;
  ColumnVector grad_input_bias;

  int column_sums() const {
    return int{grad_weight.is_present} + int{grad_bias.is_present} +
           int{grad_input_bias.is_present};
  }

  /// With no rows, the column sums are still set to 0.
  bool is_empty() const { return width == 0 || (rows == 0 && column_sums() == 0); }
};

}  // namespace quantkernels::inline problem
