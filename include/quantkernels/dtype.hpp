// Element types, with their names and sizes at compile time.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "quantkernels/dtype_table.hpp"

namespace quantkernels {

constexpr std::string_view to_string(DType dtype) { return detail::format_of(dtype).name; }

/// Bytes per element; 0 for a 4-bit type, for `none` and for a value that names no type.
constexpr int size_of(DType dtype) { return detail::format_of(dtype).bits / 8; }

constexpr bool is_four_bit(DType dtype) { return detail::format_of(dtype).bits == 4; }

/// The bytes that so many adjacent elements take, of any type.
constexpr std::int64_t storage_bytes(DType dtype, std::int64_t elements) {
  return is_four_bit(dtype) ? (elements + 1) / 2 : elements * size_of(dtype);
}

/// The inverse of `to_string`.
constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (const DType dtype : detail::every_dtype) {
    if (to_string(dtype) == name) return dtype;
  }
  return std::nullopt;
}

/// The DType of a C++ type. Specialise it for your own 16-bit and 8-bit types.
template <class T>
inline constexpr DType dtype_of = T::dtype;
template <>
inline constexpr DType dtype_of<float> = DType::fp32;
template <>
inline constexpr DType dtype_of<double> = DType::fp64;
template <>
inline constexpr DType dtype_of<std::int8_t> = DType::int8;
template <>
inline constexpr DType dtype_of<std::int32_t> = DType::int32;
template <>
inline constexpr DType dtype_of<std::int64_t> = DType::int64;
template <>
inline constexpr DType dtype_of<bool> = DType::boolean;

}  // namespace quantkernels
