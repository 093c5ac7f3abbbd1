// The number formats as AMD's instructions read and write them, apart from the library's own code.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace simulator {

template <class T, int count>
using Vector = T __attribute__((ext_vector_type(count)));

/// fp8 and bf8 are FNUZ or OCP, by the chip.
enum class Format : std::uint8_t { fp8, bf8, i8, u8, f16, bf16, xf32, f32, f64, fp4 };

/// The values of an 8-bit format's 256 codes.
[[gnu::const]] const float* code_values(Format format);

/// Of the e2m1 code in the low four bits.
constexpr float fp4_value(unsigned code) {
  const unsigned exponent = code >> 1U & 3U;
  const unsigned halves = exponent == 0 ? code & 1U : (2 + (code & 1U)) << (exponent - 1);
  return static_cast<float>(halves) * ((code & 8U) != 0 ? -0.5F : 0.5F);
}

/// Rounds to nearest even and does not saturate: too large a value becomes infinity in OCP's bf8,
/// and NaN in the others.
[[gnu::const]] std::uint8_t nearest_code(Format format, float value);

}  // namespace simulator
#pragma GCC visibility pop
