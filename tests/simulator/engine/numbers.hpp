// The number formats as AMD's instructions read and write them, apart from the library's own code.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace simulator {

template <class T, int count>
using Vector = T __attribute__((ext_vector_type(count)));

/// fp8 and bf8 are FNUZ or OCP, by the chip.
enum class Format : std::uint8_t { fp8, bf8, i8, u8, f16, bf16, xf32, f32, f64 };

/// The values of an 8-bit format's 256 codes.
[[gnu::const]] const float* code_values(Format format);

/// Rounds to nearest even and does not saturate: too large a value becomes infinity in OCP's bf8,
/// and NaN in the others.
[[gnu::const]] std::uint8_t nearest_code(Format format, float value);

}  // namespace simulator
#pragma GCC visibility pop
