#include "reference/quantize.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

namespace quantkernels::reference {
namespace {

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

float raised(float amax, float value) {
  return std::isnan(amax) || std::isnan(value) ? nan : std::max(amax, std::abs(value));
}

/// The row of scales for each place along an axis, or -1.
std::vector<std::int64_t> blocks_along(const Blocking& blocking, int axis, std::int64_t size) {
  const std::int64_t block = blocking.has_scales() ? blocking.block[axis] : 0;
  std::vector<std::int64_t> blocks(size, -1);
  if (axis > 0 || blocking.cu_seqlens.empty()) {
    for (std::int64_t place = 0; place < size; ++place)
      blocks[place] = block == 0 ? 0 : place / block;
    return blocks;
  }
  const bool has_one_row = !blocking.has_scales() || (block == 0 && blocking.scale_rows == 1);
  for (std::int64_t sequence = 0; sequence + 1 < std::ssize(blocking.cu_seqlens); ++sequence) {
    const std::int64_t start = blocking.cu_seqlens[sequence];
    const std::int64_t first = !blocking.block_offsets.empty() ? blocking.block_offsets[sequence]
                               : block == 0                    ? sequence
                                                               : start / block + sequence;
    for (std::int64_t token = start; token < blocking.cu_seqlens[sequence + 1]; ++token) {
      blocks[token] = has_one_row ? 0 : first + (block == 0 ? 0 : (token - start) / block);
    }
  }
  return blocks;
}

/// Each row-major element's place in the scales; -1 for a token that belongs to no sequence.
class ScaleIndices {
 public:
  ScaleIndices(const Blocking& blocking, const Dims& shape) {
    for (int axis = 0; axis < shape.size(); ++axis) {
      std::vector<std::int64_t> longer(by_row_.size() * by_column_.size());
      for (std::size_t index = 0; index < longer.size(); ++index) longer[index] = (*this)[index];
      by_row_ = std::move(longer);
      by_column_ = blocks_along(blocking, axis, shape[axis]);
      per_row_ = blocking.has_scales() ? blocking.scales_shape(shape)[axis] : 1;
    }
  }

  std::int64_t operator[](std::size_t element) const {
    const std::int64_t row = by_row_[element / by_column_.size()];
    const std::int64_t column = by_column_[element % by_column_.size()];
    return row < 0 || column < 0 ? -1 : row * per_row_ + column;
  }

 private:
  std::vector<std::int64_t> by_row_{0};
  std::vector<std::int64_t> by_column_{0};
  std::int64_t per_row_ = 1;
};

}  // namespace

Dims Blocking::scales_shape(const Dims& shape) const {
  Dims counts = quantkernels::scales_shape(shape, block);
  if (!cu_seqlens.empty()) {
    const std::int64_t usual =
        (block[0] == 0 ? 0 : shape[0] / block[0]) + std::ssize(cu_seqlens) - 1;
    counts[0] = scale_rows >= 0 ? scale_rows : usual;
  }
  return counts;
}

HostTensor with_last_axes_swapped(const HostTensor& tensor) {
  Dims shape = tensor.shape();
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape[shape.size() - 1];
  std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
  HostTensor swapped(tensor.dtype(), shape);
  const int bytes = size_of(tensor.dtype());
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const std::int64_t within = index % (rows * columns);
    const std::int64_t target = index - within + within % columns * rows + within / columns;
    std::memcpy(&swapped.bytes()[target * bytes], &tensor.bytes()[index * bytes], bytes);
  }
  return swapped;
}

double activation_of(Activation activation, double x) {
  switch (activation) {
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return x / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    default: return x;
  }
}

double gated(Activation activation, double gate, double up) {
  if (activation != Activation::clamped_swiglu) return activation_of(activation, gate) * up;
  gate = std::min(gate, 7.0);
  return (std::clamp(up, -7.0, 7.0) + 1) * gate / (1 + std::exp(-1.702 * gate));
}

HostTensor activated(Activation activation, const HostTensor& gate, const HostTensor& up) {
  std::vector<float> values = floats_of(gate);
  const std::vector<float> factors = floats_of(up);
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = static_cast<float>(activation_of(activation, values[index]) *
                                       (up.is_present() ? factors[index] : 1));
  }
  return tensor_of(DType::fp32, gate.shape(), values);
}

HostTensor defined_rotation(const HostTensor& real, std::int64_t order) {
  if (order == 0) return real;
  const auto size = static_cast<std::size_t>(order);
  const auto factor = [&](std::size_t index) {
    const std::size_t column = index % size;
    const int sign = std::popcount(column & column / 2) % 2 == 0 ? 1 : -1;
    return static_cast<float>(sign / std::sqrt(order));
  };
  std::vector<float> values = floats_of(real);
  for (std::size_t distance = 1; distance < size; distance *= 2) {
    for (std::size_t low = 0; low < values.size(); ++low) {
      if ((low & distance) != 0) continue;
      const float a = values[low];
      const float b = values[low + distance] * (distance == 1 ? factor(low + 1) : 1);
      values[low] = distance == 1 ? std::fma(a, factor(low), b) : a + b;
      values[low + distance] = distance == 1 ? std::fma(a, factor(low), -b) : a - b;
    }
  }
  return tensor_of(DType::fp32, real.shape(), values);
}

HostTensor computed_scales(const HostTensor& real, const Blocking& blocking, DType format,
                           float max_value, bool pow2) {
  if (!blocking.has_scales()) return {};
  if (max_value == 0)
    max_value = format == DType::hif8 ? 15 : static_cast<float>(Cast(format).largest());
  const Dims shape = blocking.scales_shape(real.shape());
  const ScaleIndices indices(blocking, real.shape());
  const std::vector<float> values = floats_of(real);
  std::vector<float> scales(shape.product(), 0);
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (indices[index] >= 0) scales[indices[index]] = raised(scales[indices[index]], values[index]);
  }
  for (float& scale : scales) {
    const float amax = scale;
    scale = std::max(amax / max_value, 0x1p-126F);
    if (pow2) scale = static_cast<float>(std::exp2(std::ceil(std::log2(double{scale}))));
    if (amax == 0) scale = 1;
    if (!std::isfinite(amax)) scale = nan;
  }
  return tensor_of(DType::fp32, shape, scales);
}

HostTensor quantized(const HostTensor& real, const Blocking& blocking, const HostTensor& scales,
                     DType format, const Cast& cast) {
  const ScaleIndices indices(blocking, real.shape());
  const std::vector<float> values = floats_of(real);
  const std::vector<float> divisors = blocking.has_scales() ? floats_of(scales) : std::vector{1.0F};
  HostTensor codes(format, real.shape());
#pragma omp parallel for if (codes.size() > 1 << 20)
  for (std::int64_t index = 0; index < codes.size(); ++index) {
    codes.bytes()[index] = indices[index] < 0
                               ? std::byte{0xFF}
                               : std::byte{cast(values[index] * (1 / divisors[indices[index]]))};
  }
  return codes;
}

HostTensor dequantized(const HostTensor& codes, const Blocking& blocking, const HostTensor& scales,
                       DType dtype) {
  std::array<float, 256> table{};
  for (int code = 0; code < 256; ++code)
    table[code] = static_cast<float>(code_value(codes.dtype(), code));
  const ScaleIndices indices(blocking, codes.shape());
  const std::vector<float> factors = blocking.has_scales() ? floats_of(scales) : std::vector{1.0F};
  HostTensor real(dtype, codes.shape());
  for (std::int64_t index = 0; index < real.size(); ++index) {
    if (indices[index] < 0) {
      std::memset(&real.bytes()[index * size_of(dtype)], 0xFF, size_of(dtype));
      continue;
    }
    const float value = table[static_cast<int>(codes.bytes()[index])] * factors[indices[index]];
    real.set(index, std::isnan(value) ? nan : value);
  }
  return real;
}

HostTensor multiplied_and_cast(const HostTensor& real, float multiplier, DType format,
                               const Cast& cast) {
  const std::vector<float> values = floats_of(real);
  HostTensor codes(format, real.shape());
#pragma omp parallel for if (codes.size() > 1 << 20)
  for (std::int64_t index = 0; index < codes.size(); ++index) {
    codes.bytes()[index] = std::byte{cast(values[index] * multiplier)};
  }
  return codes;
}

float largest_magnitude(const HostTensor& real) {
  float amax = 0;
  for (const float value : floats_of(real)) amax = raised(amax, value);
  return amax;
}

}  // namespace quantkernels::reference
