// Dense tensors on the host, of any element type, read as float64.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "quantkernels/tensor.hpp"

namespace quantkernels::reference {

/// Owns row-major elements, all zero at first. A default-constructed one is an absent argument.
class HostTensor {
 public:
  HostTensor() = default;
  HostTensor(DType dtype, const Dims& shape);

  bool is_present() const { return dtype_ != DType::none; }
  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  std::int64_t size() const { return is_present() ? shape_.product() : 0; }
  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  Tensor view() const { return {bytes_.data(), dtype_, shape_}; }

  std::int64_t index_of(const Dims& position) const;
  Dims position_of(std::int64_t index) const;

  /// Decodes from each format's definition, sharing no code with the kernels.
  void read(std::int64_t first, std::span<double> values) const;
  double get(std::int64_t index) const;
  double at(const Dims& position) const { return get(index_of(position)); }

  /// These round to the element type.
  void write(std::int64_t first, std::span<const float> values);
  void set(std::int64_t index, double value);
  void set_at(const Dims& position, double value) { set(index_of(position), value); }
  void fill(float value);
  /// Exact, where the others go by way of fp32.
  void set_integer(std::int64_t index, std::int64_t value);

  /// Bit for bit.
  bool operator==(const HostTensor& other) const;

 private:
  DType dtype_ = DType::none;
  Dims shape_;
  std::vector<std::byte> bytes_;
};

std::vector<float> floats_of(const HostTensor& tensor);
HostTensor tensor_of(DType dtype, const Dims& shape, const std::vector<float>& values);
/// Absent if there are none.
HostTensor tensor_of(const std::vector<std::int32_t>& indices);

/// Stands for what an Operand does. With scales, `block` has one size per axis.
struct HostOperand {
  HostTensor values{};
  HostTensor scales{};
  Dims block{};
  HostTensor zero_points{};
  HostTensor tensor_scale{};

  /// Where in `scales` the scale of one element of `values` is.
  std::int64_t scale_index(std::int64_t index) const;
  std::int64_t tensor_scale_index(std::int64_t row) const;
  /// The real values of one whole row of the last axis.
  void read_row(std::int64_t row, std::span<double> real) const;
};

}  // namespace quantkernels::reference
