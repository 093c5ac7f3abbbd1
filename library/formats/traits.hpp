// What the format table says of a type. For a run-time DType, ask `format_of(dtype).is_quantized`.
#pragma once

#include <type_traits>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline formats {

using detail::format_of;
using detail::FormatKind;

/// All false for a type that no tensor has, such as an instruction's tf32.
template <class T>
inline constexpr detail::FormatTraits traits_of = format_of([] {
  if constexpr (std::is_arithmetic_v<T> || requires { T::dtype; }) return dtype_of<T>;
  return DType::none;
}());

template <class T>
inline constexpr bool is_quantized = traits_of<T>.is_quantized;
template <class T>
inline constexpr bool is_fp8 = traits_of<T>.is_fp8;
/// fp16 and bf16
template <class T>
inline constexpr bool is_half = traits_of<T>.is_half;
template <class T>
inline constexpr int bits_of_type = format_of(dtype_of<T>).bits;

}  // namespace quantkernels::inline formats
