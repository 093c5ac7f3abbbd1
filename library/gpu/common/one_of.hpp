// Code for a scale's type, which is chosen at run time and which no build flag gates.
#pragma once

#include "gpu/arch/thread.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::gpu::inline common {

template <class T, class... Others>
struct OneOf {
  /// Calls `use(T{})` for the one that `type` names, or else for the last.
  template <class Use>
  QK_DEVICE static void with(DType type, Use use) {
    if (sizeof...(Others) == 0 || type == dtype_of<T>) return use(T{});
    if constexpr (sizeof...(Others) > 0) OneOf<Others...>::with(type, use);
  }
};

}  // namespace quantkernels::gpu::inline common
