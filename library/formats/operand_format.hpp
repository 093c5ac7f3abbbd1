// How an operand is quantised. A scale mode is a name for one ScaleFormat per operand.
#pragma once

#include <algorithm>
#include <array>
#include <compare>

#include "quantkernels/dtype.hpp"

namespace quantkernels::inline formats {

/// The type of an operand's scales, and the block that one covers. Size 0 is the whole axis.
struct ScaleFormat {
  DType type = DType::none;
  int rows = 0;     ///< Of a matrix, or tokens
  int columns = 0;  ///< Along K, or the head size

  /// Whether a kernel for these scales can read `given`: coarser ones have strides of 0.
  constexpr bool covers(const ScaleFormat& given) const {
    const auto divides = [](int own, int size) {
      return size == 0 || (own != 0 && size % own == 0);
    };
    return given.type == DType::none ||
           (given.type == type && divides(rows, given.rows) && divides(columns, given.columns));
  }

  auto operator<=>(const ScaleFormat&) const = default;
};

struct OperandFormat {
  DType element = DType::none;
  ScaleFormat scales{};

  auto operator<=>(const OperandFormat&) const = default;
};

/// In the order of an operation's roles.
using ScaleFormats = std::array<ScaleFormat, 3>;

/// By the value of `Mode`, coarsest first. generated/scale_modes.hpp has each operation's.
template <class Mode>
inline constexpr auto scale_modes = nullptr;

/// The coarsest mode that covers every operand. Validation has refused scales that none covers.
template <class Mode>
constexpr Mode scale_mode_for(const ScaleFormats& given) {
  const auto found = std::ranges::find_if(scale_modes<Mode>, [&](const ScaleFormats& mode) {
    return std::ranges::equal(mode, given, &ScaleFormat::covers);
  });
  return static_cast<Mode>(found - scale_modes<Mode>.begin());
}

}  // namespace quantkernels::inline formats
