// One of qk-profile's options, as the tuning key spells it.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "base/messages.hpp"
#include "numerics/hadamard.hpp"
#include "problem/indices.hpp"

namespace quantkernels::api::inline core {

/// Nothing for a default, so that a new option leaves the stored keys as they are.
template <class T>
std::string flag_for(std::string_view flag, const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? formatted(" {}", flag) : "";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return value != 0 ? formatted(" {} {}", flag, value) : "";
  } else if constexpr (std::is_enum_v<T>) {
    return value != T{} ? formatted(" {} {}", flag, to_string(value)) : "";
  } else if constexpr (std::is_same_v<T, Indices>) {
    return flag_for(flag, value.is_present());
  } else {
    return flag_for(flag, value.is_present);
  }
}

inline std::string flag_for(std::string_view flag, const Hadamard& hadamard) {
  return flag_for(flag, hadamard.rotates() ? hadamard.order : 0);
}

}  // namespace quantkernels::api::inline core
