// Checks on tensors and operands that every operation needs.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "formats/traits.hpp"
#include "generated/accepted.hpp"

namespace quantkernels::api::inline core {

/// A tensor argument with the name that messages call it by.
class Argument {
 public:
  /// Checks the tensor by itself: its type, rank, sizes, strides and alignment. It may be absent.
  Argument(std::string_view name, const qk_tensor& tensor, std::string_view member = {});

  std::string name() const;
  /// "k [2, 1000, 8, 128]"
  std::string described() const;

  bool is_present() const { return dtype() != DType::none; }
  bool is_empty() const { return span_bytes_ == 0; }
  void* data() const { return tensor_->data; }
  DType dtype() const { return static_cast<DType>(tensor_->dtype); }
  bool is_quantized() const { return format_of(dtype()).is_quantized; }
  int rank() const { return tensor_->rank; }
  std::span<const std::int64_t> shape() const { return first_axes(tensor_->shape); }
  std::span<const std::int64_t> strides() const { return first_axes(tensor_->strides); }
  std::int64_t size(int axis) const { return tensor_->shape[axis]; }
  /// 0 along an axis of one element or none, whose stride means nothing, and past the last axis.
  std::int64_t stride(int axis) const {
    return axis < rank() && size(axis) > 1 ? tensor_->strides[axis] : 0;
  }
  /// From the first byte to just past the last.
  std::int64_t span_bytes() const { return span_bytes_; }

  /// Whether the two, of one shape, are the same elements. A plan's null data never is.
  bool is_same_view(const Argument& other) const;

  void require_present() const;
  /// For a tensor that is optional unless the named flag is set.
  void require_present_if(bool is_set, std::string_view flag) const;
  /// `axes` names them: "[batch, keys, heads, head size]".
  void require_rank(int rank, std::string_view axes) const;
  void require_type(std::initializer_list<DType> allowed) const;
  void require_type(DType usual, std::initializer_list<DType> others) const;
  /// For a type that is chosen at run time, which no instance's flags cover.
  void require_built_type() const;
  /// `reason` completes "x has shape [...], but ... needs [...]".
  void require_shape(std::span<const std::int64_t> shape, std::string_view reason) const;
  void require_adjacent_last_axis() const;
  /// If present, it must be a contiguous int32 vector.
  void require_index_list(std::string_view axis) const;

 private:
  std::span<const std::int64_t> first_axes(const std::int64_t* values) const {
    return {values, static_cast<std::size_t>(rank())};
  }
  void check_layout();
  void check_nibbles() const;

  std::string_view name_;
  std::string_view member_;
  const qk_tensor* tensor_;
  std::int64_t span_bytes_ = 0;
};

/// Whether an operand may have zero points and a tensor scale, and whether also a layout.
enum class Extension : std::uint8_t { refused, taken, with_layout };

/// An operand whose values are present, and whose scales and extension, if any, fit its block.
struct OperandArgument {
  /// If `cu_seqlens` is given and present, axis 0 holds the sequences that it marks.
  OperandArgument(std::string_view name, const qk_operand& operand,
                  const Argument* cu_seqlens = nullptr,
                  std::initializer_list<DType> scale_types = {DType::fp32},
                  Extension extension = Extension::refused);

  /// For one that has scales.
  void require_quantized() const;
  /// For a result, which would otherwise be rounded to whole numbers.
  void require_scales_if_integer() const;

  Argument values;
  Argument scales;
  Argument block_offsets;
  Argument zero_points;
  Argument tensor_scale;  ///< A lone one, or the values' shape less the last two axes
  std::span<const std::int64_t> block;
  bool is_interleaved;
};

/// Whether the tensor's codes could be interleaved.
bool suits_interleaving(const Argument& codes);
/// `field` names the layout, which may be any number.
void check_layout(const Argument& codes, std::string_view field, std::uint64_t layout);

/// Checks the struct, but not its tensors. It is the caller's own, since an Argument borrows one.
const qk_operand_extension& extension_of(std::string_view name, const qk_operand& operand);

/// Whether any part of an optional operand is set, so that the rest must be there too.
bool is_given(std::string_view name, const qk_operand& operand);

/// "[2, 1000, 8, 128]"
std::string listed(std::span<const std::int64_t> numbers);

}  // namespace quantkernels::api::inline core
