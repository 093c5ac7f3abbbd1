// Which element types DTYPES enabled, at compile time.
#pragma once

#include <string_view>

#include "quantkernels/config.h"
#include "quantkernels/dtype.hpp"

namespace quantkernels::inline formats {

/// The word in DTYPES that enables a type; empty for index types, which need none.
constexpr std::string_view dtypes_flag(DType dtype) {
  switch (dtype) {
    case DType::e4m3:
    case DType::e4m3fnuz: return "fp8";
    case DType::e5m2:
    case DType::e5m2fnuz: return "bf8";
    case DType::none:
    case DType::int32:
    case DType::int64: return "";
    default: return to_string(dtype);
  }
}

/// Whether a list separated by ';' holds the word.
constexpr bool lists(std::string_view list, std::string_view word) {
  for (std::size_t end = list.find(';'); end != std::string_view::npos; end = list.find(';')) {
    if (list.substr(0, end) == word) return true;
    list.remove_prefix(end + 1);
  }
  return list == word;
}

constexpr bool is_enabled(DType dtype) {
  return dtypes_flag(dtype).empty() || lists(QK_DTYPES, dtypes_flag(dtype));
}

/// For `if constexpr` around the code for a type that is chosen at run time, such as an output's.
template <DType dtype>
inline constexpr bool is_built = dtype == DType::fp32 || is_enabled(dtype);

}  // namespace quantkernels::inline formats
