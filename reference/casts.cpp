#include "reference/casts.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <string_view>

namespace quantkernels::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

double binary_size(int code, int mantissa_bits, int bias) {
  const int exponent = code >> mantissa_bits;
  const double fraction = std::ldexp(code % (1 << mantissa_bits), -mantissa_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

double hif8_size(int code) {
  if (code == 0x6F) return infinity;
  if (code < 8) return code == 0 ? 0 : std::ldexp(1, code - 23);
  // By the number of exponent bits that follow.
  constexpr std::array<std::string_view, 5> prefixes{"0001", "001", "01", "10", "11"};
  const std::string bits = std::bitset<7>(code).to_string();
  std::size_t width = 0;
  while (!bits.starts_with(prefixes.at(width))) ++width;
  const std::string exponent = bits.substr(prefixes[width].size(), width);
  const std::string mantissa = bits.substr(prefixes[width].size() + width);
  const int distance = width == 0 ? 0 : std::stoi("1" + exponent.substr(1), nullptr, 2);
  return std::ldexp(std::stoi("1" + mantissa, nullptr, 2),
                    (exponent.starts_with('1') ? -distance : distance) - std::ssize(mantissa));
}

bool has_negative_zero(DType format) {
  return format == DType::e4m3 || format == DType::e5m2 || format == DType::e2m1;
}

int sign_bit(DType format) { return is_four_bit(format) ? 0x8 : 0x80; }

}  // namespace

double code_value(DType format, std::uint8_t code) {
  if (format == DType::int8) return static_cast<std::int8_t>(code);
  if (format == DType::int4) return code < 8 ? code : code - 16;
  if (format == DType::e2m1) return (code < 8 ? 1 : -1) * binary_size(code % 8, 1, 1);
  if (format == DType::e8m0) return code == 255 ? nan : std::ldexp(1, code - 127);
  if (code == 0x80 && !has_negative_zero(format)) return nan;
  const double sign = code >= 0x80 ? -1 : 1;
  const int size = code % 0x80;
  switch (format) {
    case DType::e4m3: return size == 0x7F ? nan : sign * binary_size(size, 3, 7);
    case DType::e5m2:
      return size > 0x7C ? nan : sign * (size == 0x7C ? infinity : binary_size(size, 2, 15));
    case DType::e4m3fnuz: return sign * binary_size(size, 3, 8);
    case DType::e5m2fnuz: return sign * binary_size(size, 2, 16);
    default: return sign * hif8_size(size);
  }
}

Cast::Cast(DType format, bool is_hybrid, bool nan_to_zero)
    : format_(format), is_hybrid_(is_hybrid), nan_to_zero_(nan_to_zero) {
  std::map<double, std::uint8_t> sorted;
  const auto first_negative = static_cast<std::uint8_t>(sign_bit(format));
  for (std::uint8_t code = 0; code < first_negative; ++code) {
    if (const double size = code_value(format, code); std::isfinite(size)) sorted[size] = code;
  }
  for (const auto& [size, code] : sorted) {
    sizes_.push_back(size);
    codes_.push_back(code);
  }
}

std::uint8_t Cast::operator()(float value) const {
  const bool is_integer = format_ == DType::int8 || format_ == DType::int4;
  if (std::isnan(value)) {
    if (nan_to_zero_ || is_integer || format_ == DType::e2m1) return 0;
    return has_negative_zero(format_) ? 0x7F : 0x80;
  }
  if (is_integer) {
    const auto code = std::lrint(std::clamp<double>(value, -largest() - 1, largest()));
    return static_cast<std::uint8_t>(code < 0 ? code + 2L * sign_bit(format_) : code);
  }
  std::size_t index = std::ranges::upper_bound(sizes_, std::abs(value)) - sizes_.begin() - 1;
  if (index + 1 < sizes_.size() && rounds_up(value, index)) ++index;
  const bool is_signed = std::signbit(value) && (index > 0 || has_negative_zero(format_));
  return codes_[index] + (is_signed ? sign_bit(format_) : 0);
}

bool Cast::rounds_up(float value, std::size_t below) const {
  const double size = std::abs(value);
  const double fraction = (size - sizes_[below]) / (sizes_[below + 1] - sizes_[below]);
  if (format_ != DType::hif8) return fraction > 0.5 || (fraction == 0.5 && codes_[below] % 2 == 1);
  if (!is_hybrid_ || (size >= 0.125 && size < 16)) return fraction >= 0.5;
  return size >= 0x1p-23 &&
         std::floor(fraction * 0x1p14) >= std::bit_cast<std::uint32_t>(value) % 0x4000;
}

}  // namespace quantkernels::reference
