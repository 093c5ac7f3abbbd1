#include "reference/groupwise.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "reference/casts.hpp"

namespace quantkernels::reference {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
constexpr float largest_float = std::numeric_limits<float>::max();

/// Adjacent elements of one row that share a scale.
struct Group {
  std::int64_t first;
  std::int64_t end;
  std::int64_t scale_index;
  float tensor_scale;
};

/// Rows are visited in parallel.
template <class Visit>
void for_each_group(const HostOperand& operand, const Visit& visit) {
  const Dims& shape = operand.values.shape();
  const std::int64_t size = operand.values.size();
  if (size == 0) return;
  const int last = shape.size() - 1;
  const std::int64_t width = last < 0 ? 1 : shape[last];
  const std::int64_t block =
      operand.block.size() == 0 || operand.block[last] == 0 ? width : operand.block[last];
#pragma omp parallel for if (size > 1 << 20)
  for (std::int64_t row = 0; row < size / width; ++row) {
    const HostTensor& whole = operand.tensor_scale;
    const double tensor_scale = whole.is_present() ? whole.get(operand.tensor_scale_index(row)) : 1;
    for (std::int64_t column = 0; column < width; column += block) {
      const std::int64_t first = row * width + column;
      visit(Group{first, first + std::min(block, width - column),
                  operand.scales.is_present() ? operand.scale_index(first) : 0,
                  static_cast<float>(tensor_scale)});
    }
  }
}

float entry_or(const HostTensor& tensor, std::int64_t index, float otherwise) {
  return tensor.is_present() ? static_cast<float>(tensor.get(index)) : otherwise;
}

/// The nearest positive finite number of a binary format, ties to even.
double nearest_positive(double value, int mantissa_bits, int least_exponent, double largest) {
  const int exponent = std::max(std::ilogb(std::clamp(value, 1e-300, largest)), least_exponent);
  const double step = std::ldexp(1, exponent - mantissa_bits);
  return std::clamp(std::nearbyint(value / step) * step, step, largest);
}

double stored_scale(float wanted, const Recipe& recipe) {
  if (std::isnan(wanted)) return not_a_number;
  const double normal = std::clamp<double>(wanted, 0x1p-126, largest_float);
  switch (recipe.scale_type) {
    case DType::fp16: return nearest_positive(wanted, 10, -14, 65504);
    case DType::bf16: return nearest_positive(normal, 7, -126, 0x1.fep127);
    case DType::e4m3: return nearest_positive(wanted, 3, -6, 448);
    case DType::e8m0: {
      const double exponent = std::log2(std::clamp<double>(wanted, 0x1p-127, 0x1p127));
      return std::exp2(recipe.rounds_down ? std::floor(exponent) : std::ceil(exponent));
    }
    default: return normal;
  }
}

/// Rounded as fp32 rounds, but with no limit on the exponent.
double with_24_bits(double value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(double{static_cast<float>(fraction)}, exponent);
}

/// `low` ≤ 0 ≤ `high` cover the group.
float wanted_scale(double low, double high, float largest, float whole, const Recipe& recipe) {
  if (!std::isfinite(high - low)) return not_a_number;
  const double size = recipe.has_zero_points ? with_24_bits(high - low) : std::max(high, -low);
  const float target = recipe.has_zero_points ? 2 * largest + 1
                       : recipe.rounds_down   ? std::exp2(std::floor(std::log2(largest)))
                                              : largest;
  return static_cast<float>(std::abs(size / (target * whole)));
}

}  // namespace

HostTensor computed_tensor_scale(const HostTensor& real, const Recipe& recipe) {
  if (!recipe.tensor_scale_shape) return {};
  HostTensor scales(DType::fp32, *recipe.tensor_scale_shape);
  const std::vector<float> values = floats_of(real);
  const auto divisor = static_cast<float>(Cast(recipe.format).largest() * 448);
  for (std::int64_t matrix = 0; matrix < scales.size(); ++matrix) {
    const std::int64_t size = real.size() / scales.size();
    float amax = 0;
    for (const float value : std::span(values).subspan(matrix * size, size)) {
      if (std::isfinite(value)) amax = std::max(amax, std::abs(value));
    }
    scales.set(matrix, amax == 0 ? 1 : std::max(amax / divisor, 0x1p-117F));
  }
  return scales;
}

HostOperand quantized(const HostTensor& real, const Recipe& recipe, HostTensor tensor_scale) {
  HostOperand operand{.values = HostTensor(recipe.format, real.shape()),
                      .block = recipe.block,
                      .tensor_scale = std::move(tensor_scale)};
  if (recipe.block.size() > 0) {
    const Dims shape = scales_shape(real.shape(), recipe.block);
    operand.scales = HostTensor(recipe.scale_type, shape);
    if (recipe.has_zero_points) operand.zero_points = HostTensor(DType::int8, shape);
    const std::vector<float> values = floats_of(real);
    const auto largest = static_cast<float>(Cast(recipe.format).largest());
    const auto settle = [&](const Group& group) {
      double low = 0;
      double high = 0;
      for (std::int64_t index = group.first; index < group.end; ++index) {
        low = std::min<double>(low, values[index]);
        high = std::max<double>(high, std::isnan(values[index]) ? HUGE_VAL : values[index]);
      }
      const auto scale = static_cast<float>(
          stored_scale(wanted_scale(low, high, largest, group.tensor_scale, recipe), recipe));
      operand.scales.set(group.scale_index, scale);
      const float steps = static_cast<float>(-low) / (scale * group.tensor_scale);
      if (!recipe.has_zero_points || std::isnan(steps)) return;
      operand.zero_points.set(
          group.scale_index,
          std::clamp(std::nearbyint(steps), 0.0F, 2 * largest + 1) - largest - 1);
    };
    for_each_group(operand, settle);
    // A row without elements may still have a scale, which is that of zeros.
    for (std::int64_t row = 0; real.size() == 0 && row < operand.scales.size(); ++row) {
      settle({0, 0, row, 1});
    }
  }
  encode(real, operand);
  return operand;
}

void encode(const HostTensor& real, HostOperand& operand) {
  const DType format = operand.values.dtype();
  const bool is_integer = format == DType::int4 || format == DType::int8;
  const Cast cast(format);
  const std::vector<float> values = floats_of(real);
  const std::span<std::byte> bytes = operand.values.bytes();
  std::ranges::fill(bytes, std::byte{0});
  for_each_group(operand, [&](const Group& group) {
    const float scale = entry_or(operand.scales, group.scale_index, 1) * group.tensor_scale;
    const float multiplier = std::clamp(1 / scale, -largest_float, largest_float);
    const float zero_point = entry_or(operand.zero_points, group.scale_index, 0);
    for (std::int64_t index = group.first; index < group.end; ++index) {
      float steps = values[index] * multiplier;
      if (is_integer) steps = (std::isnan(steps) ? 0 : std::nearbyint(steps)) + zero_point;
      const std::byte code{cast(steps)};
      if (is_four_bit(format)) {
        bytes[index / 2] |= code << index % 2 * 4;
      } else {
        bytes[index] = code;
      }
    }
  });
}

HostTensor dequantized(const HostOperand& operand, DType dtype) {
  std::vector<float> values = floats_of(operand.values);
  for_each_group(operand, [&](const Group& group) {
    const float scale = entry_or(operand.scales, group.scale_index, 1);
    const float zero_point = entry_or(operand.zero_points, group.scale_index, 0);
    for (std::int64_t index = group.first; index < group.end; ++index) {
      const float value = (values[index] - zero_point) * scale * group.tensor_scale;
      values[index] = std::isnan(value) ? not_a_number : value;
    }
  });
  return tensor_of(dtype, operand.values.shape(), values);
}

}  // namespace quantkernels::reference
