#include "reference/host_tensor.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string>

#include "quantkernels/formats.hpp"
#include "reference/casts.hpp"

namespace quantkernels::reference {
namespace {

struct Format {
  int exponent_bits;
  int mantissa_bits;
};

double decode(Format format, int code) {
  const int mantissa_count = 1 << format.mantissa_bits;
  const int top_exponent = (1 << format.exponent_bits) - 1;
  const int mantissa = code % mantissa_count;
  const int exponent = code / mantissa_count % (top_exponent + 1);
  const double sign = code / mantissa_count > top_exponent ? -1 : 1;
  if (exponent == top_exponent) {
    return mantissa == 0 ? sign * std::numeric_limits<double>::infinity() : std::nan("");
  }
  const int bias = top_exponent / 2;
  return sign * std::ldexp(exponent == 0 ? mantissa : mantissa_count + mantissa,
                           std::max(exponent, 1) - bias - format.mantissa_bits);
}

std::vector<double> every_value(Format format) {
  std::vector<double> values(std::size_t{2} << (format.exponent_bits + format.mantissa_bits));
  for (std::size_t code = 0; code < values.size(); ++code) {
    values[code] = decode(format, static_cast<int>(code));
  }
  return values;
}

template <class Stored>
Stored load(const std::byte* elements, std::size_t index) {
  Stored stored;
  std::memcpy(&stored, elements + index * sizeof(Stored), sizeof(Stored));
  return stored;
}

template <class Stored>
void widen(const std::byte* elements, std::span<double> values) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = load<Stored>(elements, i);
}

template <Format format>
void look_up_half(const std::byte* elements, std::span<double> values) {
  static const std::vector<double> table = every_value(format);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = table[load<std::uint16_t>(elements, i)];
  }
}

template <DType format>
void look_up_byte(const std::byte* elements, std::span<double> values) {
  static const std::vector<double> table = [] {
    std::vector<double> all(256);
    for (int code = 0; code < 256; ++code) all[code] = code_value(format, code);
    return all;
  }();
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = table[load<std::uint8_t>(elements, i)];
  }
}

template <class Stored>
void store(std::span<const float> values, std::byte* elements) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto stored = static_cast<Stored>(values[i]);
    std::memcpy(elements + i * sizeof(Stored), &stored, sizeof(Stored));
  }
}

template <class Stored>
void narrow(std::span<const float> values, std::byte* elements) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto stored = round_to<Stored>(values[i]);
    std::memcpy(elements + i * sizeof(Stored), &stored, sizeof(Stored));
  }
}

void read_nibbles(DType format, const std::byte* bytes, std::int64_t first,
                  std::span<double> values) {
  std::array<double, 16> table{};
  for (int code = 0; code < 16; ++code) table[code] = code_value(format, code);
  for (std::int64_t index = first; double& value : values) {
    value = table[std::to_integer<int>(bytes[index / 2] >> index % 2 * 4) % 16];
    ++index;
  }
}

template <class Code>
void write_nibbles(std::span<const float> values, std::byte* bytes, std::int64_t first) {
  for (std::int64_t index = first; const float value : values) {
    const std::int64_t shift = index % 2 * 4;
    std::byte& pair = bytes[index++ / 2];
    pair = (pair & std::byte{0xF0} >> shift) | std::byte{Code::from(value).bits} << shift;
  }
}

[[noreturn]] void refuse(DType dtype) {
  throw std::invalid_argument("the reference cannot convert " + std::string(to_string(dtype)));
}

}  // namespace

HostTensor::HostTensor(DType dtype, const Dims& shape)
    : dtype_(dtype), shape_(shape), bytes_(storage_bytes(dtype, shape.product())) {}

std::int64_t HostTensor::index_of(const Dims& position) const {
  std::int64_t index = 0;
  for (int axis = 0; axis < shape_.size(); ++axis) index = index * shape_[axis] + position[axis];
  return index;
}

Dims HostTensor::position_of(std::int64_t index) const {
  Dims position = shape_;
  for (int axis = shape_.size() - 1; axis >= 0; --axis) {
    position[axis] = index % shape_[axis];
    index /= shape_[axis];
  }
  return position;
}

void HostTensor::read(std::int64_t first, std::span<double> values) const {
  const std::byte* elements = bytes_.data() + first * size_of(dtype_);
  switch (dtype_) {
    case DType::fp32: widen<float>(elements, values); break;
    case DType::fp16: look_up_half<Format{5, 10}>(elements, values); break;
    case DType::bf16: look_up_half<Format{8, 7}>(elements, values); break;
    case DType::e4m3: look_up_byte<DType::e4m3>(elements, values); break;
    case DType::e5m2: look_up_byte<DType::e5m2>(elements, values); break;
    case DType::e4m3fnuz: look_up_byte<DType::e4m3fnuz>(elements, values); break;
    case DType::e5m2fnuz: look_up_byte<DType::e5m2fnuz>(elements, values); break;
    case DType::int8: look_up_byte<DType::int8>(elements, values); break;
    case DType::e8m0: look_up_byte<DType::e8m0>(elements, values); break;
    case DType::int4:
    case DType::e2m1: read_nibbles(dtype_, bytes_.data(), first, values); break;
    case DType::int32: widen<std::int32_t>(elements, values); break;
    case DType::int64: widen<std::int64_t>(elements, values); break;
    case DType::boolean: widen<std::uint8_t>(elements, values); break;
    case DType::fp64: widen<double>(elements, values); break;
    default: refuse(dtype_);
  }
}

double HostTensor::get(std::int64_t index) const {
  double value = 0;
  read(index, {&value, 1});
  return value;
}

void HostTensor::write(std::int64_t first, std::span<const float> values) {
  std::byte* elements = bytes_.data() + first * size_of(dtype_);
  switch (dtype_) {
    case DType::fp32: narrow<float>(values, elements); break;
    case DType::fp16: narrow<Fp16>(values, elements); break;
    case DType::bf16: narrow<Bf16>(values, elements); break;
    case DType::e4m3: narrow<E4M3>(values, elements); break;
    case DType::e5m2: narrow<E5M2>(values, elements); break;
    case DType::e4m3fnuz: narrow<E4M3Fnuz>(values, elements); break;
    case DType::e5m2fnuz: narrow<E5M2Fnuz>(values, elements); break;
    case DType::int8: narrow<std::int8_t>(values, elements); break;
    case DType::e8m0: narrow<E8M0>(values, elements); break;
    case DType::int4: write_nibbles<Int4>(values, bytes_.data(), first); break;
    case DType::e2m1: write_nibbles<E2M1>(values, bytes_.data(), first); break;
    case DType::int32: store<std::int32_t>(values, elements); break;
    case DType::int64: store<std::int64_t>(values, elements); break;
    case DType::boolean: store<std::uint8_t>(values, elements); break;
    case DType::fp64: store<double>(values, elements); break;
    default: refuse(dtype_);
  }
}

void HostTensor::set(std::int64_t index, double value) {
  const auto narrow = static_cast<float>(value);
  if (dtype_ != DType::fp64) return write(index, {&narrow, 1});
  std::memcpy(&bytes_[index * sizeof(value)], &value, sizeof(value));
}

void HostTensor::set_integer(std::int64_t index, std::int64_t value) {
  static_assert(std::endian::native == std::endian::little);
  std::memcpy(&bytes_[index * size_of(dtype_)], &value, size_of(dtype_));
}

void HostTensor::fill(float value) {
  if (bytes_.empty()) return;
  set(0, value);
  if (is_four_bit(dtype_)) set(1, value);
  for (std::size_t done = storage_bytes(dtype_, 1); done < bytes_.size(); done *= 2) {
    std::memcpy(&bytes_[done], bytes_.data(), std::min(done, bytes_.size() - done));
  }
}

bool HostTensor::operator==(const HostTensor& other) const = default;

std::vector<float> floats_of(const HostTensor& tensor) {
  std::vector<float> values(tensor.size());
  std::array<double, 4096> part{};
  for (std::int64_t first = 0; first < tensor.size(); first += std::ssize(part)) {
    const std::int64_t count = std::min(std::ssize(part), tensor.size() - first);
    tensor.read(first, std::span(part).first(count));
    std::copy_n(part.begin(), count, values.begin() + first);
  }
  return values;
}

HostTensor tensor_of(DType dtype, const Dims& shape, const std::vector<float>& values) {
  HostTensor tensor(dtype, shape);
  tensor.write(0, values);
  return tensor;
}

HostTensor tensor_of(const std::vector<std::int32_t>& indices) {
  if (indices.empty()) return {};
  HostTensor tensor(DType::int32, {std::ssize(indices)});
  std::memcpy(tensor.bytes().data(), indices.data(), tensor.bytes().size());
  return tensor;
}

std::int64_t HostOperand::scale_index(std::int64_t index) const {
  Dims position = values.position_of(index);
  for (int axis = 0; axis < position.size(); ++axis) {
    position[axis] = block[axis] == 0 ? 0 : position[axis] / block[axis];
  }
  return scales.index_of(position);
}

void HostOperand::read_row(std::int64_t row, std::span<double> real) const {
  const std::int64_t width = std::ssize(real);
  values.read(row * width, real);
  if (!scales.is_present()) return;
  const std::int64_t last_block = block[block.size() - 1];
  const std::int64_t step = last_block == 0 ? width : last_block;
  const double whole = tensor_scale.is_present() ? tensor_scale.get(tensor_scale_index(row)) : 1;
  for (std::int64_t first = 0; first < width; first += step) {
    const std::int64_t index = scale_index(row * width + first);
    const double scale = scales.get(index) * whole;
    const double zero_point = zero_points.is_present() ? zero_points.get(index) : 0;
    for (double& value : real.subspan(first, std::min(step, width - first))) {
      value = (value - zero_point) * scale;
    }
  }
}

std::int64_t HostOperand::tensor_scale_index(std::int64_t row) const {
  const Dims& shape = values.shape();
  return tensor_scale.size() == 1 ? 0 : row / shape[shape.size() - 2];
}

}  // namespace quantkernels::reference
