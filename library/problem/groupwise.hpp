// Validated calls of quantize and dequantize whose operand has 4-bit codes, scales that are not
// fp32, zero points or a tensor scale.
#pragma once

#include <array>
#include <cstdint>

#include "base/divisor.hpp"
#include "base/kernel.hpp"
#include "formats/group_scales.hpp"
#include "numerics/hadamard.hpp"

namespace quantkernels::inline problem {

/// One count of elements per tensor: the strides of an axis, or the offsets of a place.
struct GroupOffsets {
  std::int64_t real = 0;
  std::int64_t code = 0;
  std::int64_t scale = 0;
  std::int64_t zero_point = 0;
  std::int64_t tensor_scale = 0;

  QK_HOST_DEVICE GroupOffsets advanced(const GroupOffsets& strides, std::int64_t elements,
                                       std::int64_t blocks) const {
    return {real + elements * strides.real, code + elements * strides.code,
            scale + blocks * strides.scale, zero_point + blocks * strides.zero_point,
            tensor_scale + elements * strides.tensor_scale};
  }

  bool operator==(const GroupOffsets&) const = default;
};

struct GroupedAxis {
  std::int64_t size = 1;
  std::int64_t blocks = 1;  ///< How many scales lie along the axis
  Divisor by_size;          ///< By 1 if the axis is empty
  Divisor block;            ///< At most `by_size`
  GroupOffsets strides;     ///< 0 where there is nothing to step to

  QK_HOST_DEVICE GroupOffsets at(const GroupOffsets& origin, std::int64_t index) const {
    return origin.advanced(strides, index, block.divide(index).quotient);
  }
};

/// A stack of matrices, whose columns are the call's last axis.
struct GroupLayout {
  GroupedAxis columns;
  GroupedAxis rows;
  std::int64_t matrices = 1;
  int batch_rank = 0;
  std::array<GroupedAxis, QK_MAX_RANK - 2> batch;  ///< Innermost first, and merged where possible

  QK_HOST_DEVICE std::int64_t all_rows() const { return matrices * rows.size; }
  std::int64_t elements() const { return all_rows() * columns.size; }

  QK_HOST_DEVICE GroupOffsets matrix_origin(std::int64_t matrix) const {
    GroupOffsets origin;
    for (int axis = 0; axis < batch_rank; ++axis) {
      const auto [outer, index] = batch[axis].by_size.divide(matrix);
      origin = batch[axis].at(origin, index);
      matrix = outer;
    }
    return origin;
  }

  /// Rows count through all the matrices.
  QK_HOST_DEVICE GroupOffsets row_origin(std::int64_t row) const {
    const auto [matrix, index] = rows.by_size.divide(row);
    return rows.at(matrix_origin(matrix), index);
  }
};

/// The tensors that give an operand's codes their values. Each may be absent.
struct GroupScales {
  TypedScales scales;
  std::int8_t* zero_points = nullptr;
  float* tensor_scale = nullptr;

  QK_HOST_DEVICE float tensor_scale_at(const GroupOffsets& at) const {
    return tensor_scale != nullptr ? tensor_scale[at.tensor_scale] : 1.0F;
  }
  QK_HOST_DEVICE int zero_point_at(const GroupOffsets& at) const {
    return zero_points != nullptr ? zero_points[at.zero_point] : 0;
  }
  QK_HOST_DEVICE GroupScale load(const GroupOffsets& at, float whole) const {
    return {static_cast<float>(zero_point_at(at)), scales.load(at.scale), whole};
  }
};

/// Where quantize gets a group's scale and zero point.
struct GroupScaling : GroupScales {
  bool is_computed = false;
  GroupRule rule;
  ScaleRounder round;

  /// Reads them, or computes them from `extent`. Of a group's threads, the leader stores them.
  template <bool may_have_zero_points = true>
  QK_HOST_DEVICE GroupCast settle(const GroupOffsets& at, const Extent& extent, float whole,
                                  bool is_leader) const {
    if (!is_computed) return GroupCast::for_scale(scales.load(at.scale) * whole, zero_point_at(at));
    const bool is_asymmetric = may_have_zero_points && rule.is_asymmetric;
    const auto [stored, code] = round(is_asymmetric ? rule.asymmetric_scale(extent, whole)
                                                    : rule.symmetric_scale(extent, whole));
    if (is_leader) scales.store(at.scale, code);
    const float scale = stored * whole;
    int zero_point = 0;
    if (is_asymmetric) {
      zero_point = rule.zero_point_for(extent, scale);
      if (is_leader) zero_points[at.zero_point] = static_cast<std::int8_t>(zero_point);
    }
    return GroupCast::for_scale(scale, zero_point);
  }
};

/// Scales of a type that is chosen at run time. No kernel for plain fp32 scales has this key, so
/// none is ever given one of these problems. codegen/render.py gives it to the instances.
inline InstanceKey groupwise_key(DType input, DType output) {
  return InstanceKey({input, output}, ScaleFormats{{{DType::none, 1, 1}}});
}

/// Computed scales have groups within a row. A group of 4-bit codes is whole bytes.
struct GroupwiseQuantizeProblem {
  static constexpr const char* operation = "quantize";
  static constexpr Hadamard hadamard{};

  DType input_type = DType::none;
  DType output_type = DType::none;
  const void* input = nullptr;
  std::uint8_t* codes = nullptr;
  GroupScaling scaling;
  /// How many tensor scales to compute: none, one for all the matrices, or one for each.
  std::int64_t new_tensor_scales = 0;
  GroupLayout layout;

  QK_HOST_DEVICE std::int64_t groups() const { return layout.all_rows() * layout.columns.blocks; }
  QK_HOST_DEVICE float& tensor_scale(std::int64_t matrix) const {
    return scaling.tensor_scale[layout.matrix_origin(matrix).tensor_scale];
  }
  InstanceKey key() const { return groupwise_key(input_type, output_type); }
  /// An empty tensor can still have scales to write.
  bool is_empty() const {
    return new_tensor_scales == 0 && (scaling.is_computed ? groups() : layout.elements()) == 0;
  }
};

struct GroupwiseDequantizeProblem {
  static constexpr const char* operation = "dequantize";

  DType input_type = DType::none;
  DType output_type = DType::none;
  const std::uint8_t* codes = nullptr;
  void* output = nullptr;
  GroupScales scales;
  GroupLayout layout;
  bool is_interleaved = false;

  Refusal check_plain_layout() const {
    return is_interleaved ? refuse("input is prepacked, and this instance takes the plain layout")
                          : Refusal{};
  }

  InstanceKey key() const { return groupwise_key(input_type, output_type); }
  bool is_empty() const { return layout.elements() == 0; }
};

}  // namespace quantkernels::inline problem
