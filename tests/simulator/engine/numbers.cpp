#include "engine/numbers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "engine/kernel.hpp"

namespace simulator {
namespace {

struct Float8 {
  Float8(Format format, bool fnuz)
      : is_fnuz(fnuz),
        has_infinity(format == Format::bf8 && !fnuz),
        mantissa_bits(format == Format::fp8 ? 3 : 2),
        bias((format == Format::fp8 ? 7 : 15) + (fnuz ? 1 : 0)) {}

  int largest_code() const {
    if (has_infinity) return 0x7B;
    return is_fnuz ? 0x7F : 0x7E;
  }

  float value(int code) const {
    const int size = code & 0x7F;
    const float sign = code == size ? 1.0F : -1.0F;
    if (has_infinity && size == 0x7C) return sign * INFINITY;
    if (size > largest_code() || (is_fnuz && code == 0x80)) return NAN;
    const int exponent = std::max(size >> mantissa_bits, 1);
    const int steps = size - ((exponent - 1) << mantissa_bits);
    return sign * std::ldexp(static_cast<float>(steps), exponent - bias - mantissa_bits);
  }

  int code(float number) const {
    const int sign = std::signbit(number) ? 0x80 : 0;
    const int nan = is_fnuz ? 0x80 : sign | 0x7F;
    if (std::isnan(number)) return nan;
    const float magnitude = std::min(std::fabs(number), 0x1p20F);
    const int exponent = std::max((std::bit_cast<int>(magnitude) >> 23) - 127 + bias, 1);
    const auto per_step = std::bit_cast<float>((127 + bias + mantissa_bits - exponent) << 23);
    const int size =
        static_cast<int>(std::nearbyint(magnitude * per_step)) + ((exponent - 1) << mantissa_bits);
    if (size > largest_code()) return has_infinity ? sign | 0x7C : nan;
    return is_fnuz && size == 0 ? 0 : sign | size;
  }

  bool is_fnuz;
  bool has_infinity;
  int mantissa_bits;
  int bias;
};

using Table = std::array<float, 256>;

std::array<Table, 4> tables_for(bool is_fnuz) noexcept {
  std::array<Table, 4> tables{};
  for (int code = 0; code < 256; ++code) {
    for (const Format format : {Format::fp8, Format::bf8}) {
      tables[static_cast<int>(format)][code] = Float8(format, is_fnuz).value(code);
    }
    tables[static_cast<int>(Format::i8)][code] = static_cast<std::int8_t>(code);
    tables[static_cast<int>(Format::u8)][code] = static_cast<float>(code);
  }
  return tables;
}

const std::array<Table, 4> ocp_tables = tables_for(false);
const std::array<Table, 4> fnuz_tables = tables_for(true);

}  // namespace

const float* code_values(Format format) {
  return (chip().has_fnuz ? fnuz_tables : ocp_tables)[static_cast<int>(format)].data();
}

std::uint8_t nearest_code(Format format, float value) {
  return static_cast<std::uint8_t>(Float8(format, chip().has_fnuz).code(value));
}

}  // namespace simulator
