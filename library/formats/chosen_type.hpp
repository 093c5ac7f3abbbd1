// Code for a type that is chosen at run time.
#pragma once

#include "formats/built_types.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::inline formats {

/// Calls `use.template operator()<T>()` for the one of the types that is `dtype`, and is built.
template <class T, class... Others, class Use>
QK_HOST_DEVICE inline void with_built_type(DType dtype, const Use& use) {
  if constexpr (is_built<dtype_of<T>>) {
    if (dtype == dtype_of<T>) return use.template operator()<T>();
  }
  if constexpr (sizeof...(Others) > 0) with_built_type<Others...>(dtype, use);
}

}  // namespace quantkernels::inline formats
