// Borrowed views of memory: a Tensor, and an Operand that pairs values with their scales.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>
#include <type_traits>

#include "quantkernels/core.h"
#include "quantkernels/dtype.hpp"
#include "quantkernels/error.hpp"
#include "quantkernels/prepack.h"

namespace quantkernels {

inline constexpr int max_rank = QK_MAX_RANK;

/// A shape, a set of strides or a block: one number per axis.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) { assign(values); }
  template <class Range, class = decltype(std::begin(std::declval<const Range&>()))>
  Dims(const Range& values) {
    assign(values);
  }

  int size() const { return size_; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t operator[](int axis) const { return values_.at(static_cast<std::size_t>(axis)); }
  std::int64_t& operator[](int axis) { return values_.at(static_cast<std::size_t>(axis)); }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) {
      throw Error(Status::invalid, "a tensor has at most " + std::to_string(max_rank) + " axes");
    }
    (*this)[size_++] = value;
  }

  std::int64_t product() const {
    std::uint64_t product = 1;
    for (const std::int64_t value : *this) product *= static_cast<std::uint64_t>(value);
    return static_cast<std::int64_t>(product);
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
  friend bool operator!=(const Dims& a, const Dims& b) { return !(a == b); }

 private:
  template <class Range>
  void assign(const Range& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

struct Operand;

/// A default-constructed Tensor stands for an optional argument that is absent.
/// Without strides it is row-major with no gaps. Strides count elements.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const qk_tensor& view) : view_(view) {}

  Tensor(const void* data, DType dtype, const Dims& shape)
      : view_(qk_dense_tensor(data, static_cast<qk_dtype>(dtype), shape.size(), shape.begin())) {}

  Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides)
      : Tensor(data, dtype, shape) {
    if (strides.size() != shape.size()) {
      throw Error(Status::invalid, "a tensor of " + std::to_string(shape.size()) +
                                       " axes was given " + std::to_string(strides.size()) +
                                       " strides; give one per axis");
    }
    std::copy(strides.begin(), strides.end(), std::begin(view_.strides));
  }

  template <class T>
  Tensor(const T* data, const Dims& shape) : Tensor(data, dtype_of<T>, shape) {}
  template <class T>
  Tensor(const T* data, const Dims& shape, const Dims& strides)
      : Tensor(data, dtype_of<T>, shape, strides) {}

  void* data() const { return view_.data; }
  DType dtype() const { return static_cast<DType>(view_.dtype); }
  int rank() const { return view_.rank; }
  Dims shape() const { return per_axis(std::begin(view_.shape)); }
  Dims strides() const { return per_axis(std::begin(view_.strides)); }
  const qk_tensor& to_c() const { return view_; }

  /// A plain tensor is an operand without scales.
  operator Operand() const;

 private:
  Dims per_axis(const std::int64_t* values) const {
    Dims dims;
    for (int axis = 0; axis < std::min(rank(), max_rank); ++axis) dims.push_back(values[axis]);
    return dims;
  }

  qk_tensor view_{};
};

/// See `qk_layout`.
enum class WeightLayout : qk_layout {
  plain = QK_LAYOUT_PLAIN,
  interleaved = QK_LAYOUT_INTERLEAVED
};

/// An operand's zero points, tensor scale and layout, all optional; see `qk_operand_extension`.
class OperandExtension {
 public:
  OperandExtension() = default;
  OperandExtension(const Tensor& zero_points, const Tensor& tensor_scale, WeightLayout layout = {})
      : fields_{sizeof(fields_), zero_points.to_c(), tensor_scale.to_c(),
                static_cast<std::uint64_t>(layout)} {}

  Tensor zero_points() const { return Tensor(fields_.zero_points); }
  Tensor tensor_scale() const { return Tensor(fields_.tensor_scale); }
  WeightLayout layout() const { return static_cast<WeightLayout>(fields_.layout); }

  /// Points into this object; null if all are absent.
  const qk_operand_extension* to_c() const {
    const bool is_empty = fields_.zero_points.dtype == QK_DTYPE_NONE &&
                          fields_.tensor_scale.dtype == QK_DTYPE_NONE && fields_.layout == 0;
    return is_empty ? nullptr : &fields_;
  }

 private:
  qk_operand_extension fields_{};
};

/// Stands for value × scale; see `qk_operand`. An empty block means one scale for the tensor.
struct Operand {
  Tensor values{};
  Tensor scales{};
  Dims block{};
  Tensor block_offsets{};  ///< Optional, in a varlen batch: each sequence's first row of scales
  OperandExtension extension{};

  /// The result borrows the extension.
  qk_operand to_c() const {
    if (block.size() != 0 && block.size() != values.rank()) {
      throw Error(Status::invalid, "an operand of " + std::to_string(values.rank()) +
                                       " axes was given a block of " +
                                       std::to_string(block.size()) + "; give one size per axis");
    }
    qk_operand operand{};
    operand.values = values.to_c();
    operand.scales = scales.to_c();
    operand.block_offsets = block_offsets.to_c();
    operand.extension = extension.to_c();
    std::copy(block.begin(), block.end(), std::begin(operand.block));
    return operand;
  }
};

inline Tensor::operator Operand() const { return {*this, {}, {}, {}, {}}; }

/// The shape of the scales that cover `shape` in blocks of `block`.
inline Dims scales_shape(const Dims& shape, const Dims& block) {
  Dims counts;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t size = block[axis];
    counts.push_back(size > 0 ? shape[axis] / size + (shape[axis] % size > 0 ? 1 : 0) : 1);
  }
  return counts;
}

}  // namespace quantkernels
