// Formatting messages, and throwing them.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>

#include "quantkernels/dtype.hpp"
#include "quantkernels/error.hpp"

template <>
struct fmt::formatter<quantkernels::DType> : fmt::formatter<std::string_view> {
  auto format(quantkernels::DType dtype, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(quantkernels::to_string(dtype), context);
  }
};

namespace quantkernels::inline base {

/// Out of line, so that fmt's engine is compiled once rather than in every file.
std::string format_packed(fmt::string_view format, fmt::format_args values);
[[noreturn]] void fail_packed(Status status, fmt::string_view format, fmt::format_args values);

template <class... Values>
std::string formatted(fmt::format_string<Values...> format, Values&&... values) {
  return format_packed(format, fmt::make_format_args(values...));
}

/// The C boundary puts the operation's name before the message.
template <class... Values>
[[noreturn]] void fail(Status status, fmt::format_string<Values...> format, Values&&... values) {
  fail_packed(status, format, fmt::make_format_args(values...));
}

}  // namespace quantkernels::inline base
