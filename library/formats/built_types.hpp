// Which element types DTYPES enabled, at compile time.
#pragma once

#include <string_view>

#include "formats/traits.hpp"
#include "quantkernels/config.h"

namespace quantkernels::inline formats {

/// Whether a list separated by ';' holds the word.
constexpr bool lists(std::string_view list, std::string_view word) {
  for (std::size_t end = list.find(';'); end != std::string_view::npos; end = list.find(';')) {
    if (list.substr(0, end) == word) return true;
    list.remove_prefix(end + 1);
  }
  return list == word;
}

constexpr bool is_enabled(DType dtype) {
  return format_of(dtype).flag.empty() || lists(QK_DTYPES, format_of(dtype).flag);
}

/// For `if constexpr` around the code for a type that is chosen at run time, such as an output's.
template <DType dtype>
inline constexpr bool is_built = dtype == DType::fp32 || is_enabled(dtype);

}  // namespace quantkernels::inline formats
