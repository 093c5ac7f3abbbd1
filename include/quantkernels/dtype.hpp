// Element types, with their names and sizes at compile time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "quantkernels/core.h"

namespace quantkernels {

enum class DType : qk_dtype {
  none = QK_DTYPE_NONE,
  fp32 = QK_DTYPE_FP32,
  fp16 = QK_DTYPE_FP16,
  bf16 = QK_DTYPE_BF16,
  fp64 = QK_DTYPE_FP64,
  e4m3 = QK_DTYPE_E4M3,
  e5m2 = QK_DTYPE_E5M2,
  e4m3fnuz = QK_DTYPE_E4M3FNUZ,
  e5m2fnuz = QK_DTYPE_E5M2FNUZ,
  hif8 = QK_DTYPE_HIF8,
  int8 = QK_DTYPE_INT8,
  int32 = QK_DTYPE_INT32,
  int64 = QK_DTYPE_INT64,
};

namespace detail {

struct DTypeFacts {
  std::string_view name;
  int bytes;
};

// In the enumeration's order.
inline constexpr std::array<DTypeFacts, 13> dtype_facts{{{"none", 0},
                                                         {"fp32", 4},
                                                         {"fp16", 2},
                                                         {"bf16", 2},
                                                         {"fp64", 8},
                                                         {"e4m3", 1},
                                                         {"e5m2", 1},
                                                         {"e4m3fnuz", 1},
                                                         {"e5m2fnuz", 1},
                                                         {"hif8", 1},
                                                         {"int8", 1},
                                                         {"int32", 4},
                                                         {"int64", 8}}};

constexpr DTypeFacts facts(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return index < dtype_facts.size() ? dtype_facts[index] : DTypeFacts{"unknown", 0};
}

}  // namespace detail

constexpr std::string_view to_string(DType dtype) { return detail::facts(dtype).name; }

/// Bytes per element; 0 for `none` and for a value that names no type.
constexpr int size_of(DType dtype) { return detail::facts(dtype).bytes; }

/// The inverse of `to_string`.
constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t index = 1; index < detail::dtype_facts.size(); ++index) {
    if (detail::dtype_facts[index].name == name) return static_cast<DType>(index);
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

}  // namespace quantkernels
