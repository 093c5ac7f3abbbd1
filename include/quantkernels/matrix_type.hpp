// The types and shapes that matrix instructions work on, at compile time.
#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "quantkernels/dtype.hpp"
#include "quantkernels/matrix.h"

namespace quantkernels {

enum class matrix_type : qk_matrix_type {
  bf16 = QK_MATRIX_TYPE_BF16,
  fp16 = QK_MATRIX_TYPE_FP16,
  tf32 = QK_MATRIX_TYPE_TF32,
  fp32 = QK_MATRIX_TYPE_FP32,
  fp64 = QK_MATRIX_TYPE_FP64,
  sint8 = QK_MATRIX_TYPE_SINT8,
  sint16 = QK_MATRIX_TYPE_SINT16,
  sint32 = QK_MATRIX_TYPE_SINT32,
  sint64 = QK_MATRIX_TYPE_SINT64,
  uint8 = QK_MATRIX_TYPE_UINT8,
  uint16 = QK_MATRIX_TYPE_UINT16,
  uint32 = QK_MATRIX_TYPE_UINT32,
  uint64 = QK_MATRIX_TYPE_UINT64,
  e4m3 = QK_MATRIX_TYPE_E4M3,
  e5m2 = QK_MATRIX_TYPE_E5M2,
  e4m3fnuz = QK_MATRIX_TYPE_E4M3FNUZ,
  e5m2fnuz = QK_MATRIX_TYPE_E5M2FNUZ,
  hif8 = QK_MATRIX_TYPE_HIF8,
  sint4 = QK_MATRIX_TYPE_SINT4,
  uint4 = QK_MATRIX_TYPE_UINT4,
  e2m1 = QK_MATRIX_TYPE_E2M1,
  e8m0 = QK_MATRIX_TYPE_E8M0,
};

/// Stands for tf32 in a query. Its values are stored as float.
struct Tf32 {};

/// Stands for unsigned 4-bit integers in a query.
struct UInt4 {};

namespace detail {

// In the enumeration's order.
inline constexpr std::string_view matrix_type_names[] = {"unknown",
                                                         "matrix_type::bf16",
                                                         "matrix_type::fp16",
                                                         "matrix_type::tf32",
                                                         "matrix_type::fp32",
                                                         "matrix_type::fp64",
                                                         "matrix_type::sint8",
                                                         "matrix_type::sint16",
                                                         "matrix_type::sint32",
                                                         "matrix_type::sint64",
                                                         "matrix_type::uint8",
                                                         "matrix_type::uint16",
                                                         "matrix_type::uint32",
                                                         "matrix_type::uint64",
                                                         "matrix_type::e4m3",
                                                         "matrix_type::e5m2",
                                                         "matrix_type::e4m3fnuz",
                                                         "matrix_type::e5m2fnuz",
                                                         "matrix_type::hif8",
                                                         "matrix_type::sint4",
                                                         "matrix_type::uint4",
                                                         "matrix_type::e2m1",
                                                         "matrix_type::e8m0"};

constexpr matrix_type matrix_type_for(DType dtype) {
  switch (dtype) {
    case DType::fp32: return matrix_type::fp32;
    case DType::fp16: return matrix_type::fp16;
    case DType::bf16: return matrix_type::bf16;
    case DType::fp64: return matrix_type::fp64;
    case DType::e4m3: return matrix_type::e4m3;
    case DType::e5m2: return matrix_type::e5m2;
    case DType::e4m3fnuz: return matrix_type::e4m3fnuz;
    case DType::e5m2fnuz: return matrix_type::e5m2fnuz;
    case DType::hif8: return matrix_type::hif8;
    case DType::int8: return matrix_type::sint8;
    case DType::int32: return matrix_type::sint32;
    case DType::int64: return matrix_type::sint64;
    case DType::int4: return matrix_type::sint4;
    case DType::e2m1: return matrix_type::e2m1;
    case DType::e8m0: return matrix_type::e8m0;
    case DType::boolean:
    case DType::none: break;
  }
  return static_cast<matrix_type>(0);  // Its name is "unknown".
}

template <class T>
constexpr matrix_type deduce_matrix_type() {
  if constexpr (std::is_same_v<T, Tf32>) {
    return matrix_type::tf32;
  } else if constexpr (std::is_same_v<T, UInt4>) {
    return matrix_type::uint4;
  } else if constexpr (std::is_integral_v<T>) {
    static_assert(!std::is_same_v<T, bool> && !std::is_same_v<T, char> && sizeof(T) <= 8,
                  "matrix_type_of: use an integer of a stated sign and 8 to 64 bits, such as "
                  "std::int8_t");
    constexpr auto narrowest = std::is_signed_v<T> ? matrix_type::sint8 : matrix_type::uint8;
    constexpr int doublings = sizeof(T) == 8 ? 3 : static_cast<int>(sizeof(T)) / 2;
    return static_cast<matrix_type>(static_cast<int>(narrowest) + doublings);
  } else {
    return matrix_type_for(dtype_of<T>);  // For a type of your own, specialise dtype_of.
  }
}

}  // namespace detail

/// "matrix_type::bf16"
constexpr std::string_view to_string(matrix_type type) {
  const auto index = static_cast<std::size_t>(type);
  return detail::matrix_type_names[index < std::size(detail::matrix_type_names) ? index : 0];
}

/// "bf16"
constexpr std::string_view short_name(matrix_type type) {
  const std::string_view name = to_string(type);
  return name.substr(name.rfind(':') + 1);
}

/// For the integers, `Tf32`, `UInt4`, and every type that has a `dtype_of`.
template <class T>
inline constexpr matrix_type matrix_type_of = detail::deduce_matrix_type<std::remove_cv_t<T>>();

/// D = A × B + C, where A is M × K and B is K × N. For each dimension, a maximum that is not 0
/// allows any size from 1 up to it; otherwise the size is exact.
struct MatrixShapeAndTypes {
  std::size_t max_msize;
  std::size_t max_nsize;
  std::size_t max_ksize;
  std::size_t msize;
  std::size_t nsize;
  std::size_t ksize;
  matrix_type atype;
  matrix_type btype;
  matrix_type ctype;
  matrix_type dtype;
  /// A block-scaled instruction takes a scale for each `scale_block` of K, in each row of A and
  /// each column of B. Both are 0 for any other.
  matrix_type scale_type = static_cast<matrix_type>(0);
  std::size_t scale_block = 0;

  constexpr bool is_scaled() const { return scale_block != 0; }

  constexpr bool has_types(matrix_type a, matrix_type b, matrix_type c, matrix_type d) const {
    return atype == a && btype == b && ctype == c && dtype == d;
  }

  /// A size of 0 stands for any.
  constexpr bool has_shape(std::size_t m, std::size_t n, std::size_t k) const {
    return allows(m, max_msize, msize) && allows(n, max_nsize, nsize) &&
           allows(k, max_ksize, ksize);
  }

 private:
  static constexpr bool allows(std::size_t size, std::size_t maximum, std::size_t exact) {
    return size <= maximum || size == exact;
  }
};

}  // namespace quantkernels
