// Relative L2 error beyond the rounding to the result's type, which each element is allowed once.
// So 8-bit and 16-bit results are held to the arithmetic's own bound, however few they are.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "quantkernels/dtype.hpp"

namespace quantkernels::reference {

/// Half the distance between the type's values around `value`.
inline double half_step(DType type, double value) {
  const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & 0x7FFULL << 52U);
  switch (type) {
    case DType::fp32: return std::max(binade * 0x1p-24, 0x1p-150);
    case DType::fp16: return std::max(binade * 0x1p-11, 0x1p-25);
    case DType::bf16: return std::max(binade * 0x1p-8, 0x1p-134);
    case DType::e4m3: return std::max(binade * 0x1p-4, 0x1p-10);
    case DType::e5m2: return std::max(binade * 0x1p-3, 0x1p-17);
    case DType::e4m3fnuz: return std::max(binade * 0x1p-4, 0x1p-11);
    case DType::e5m2fnuz: return std::max(binade * 0x1p-3, 0x1p-18);
    case DType::int8: return 0.5;
    default: return 0;
  }
}

class ExcessError {
 public:
  /// `terms` is the size of what was added up for `want`, in case that cancels.
  /// An infinity or a NaN must be matched.
  void add(double got, double want, double rounding, double terms = 0) {
    if (!std::isfinite(got) || !std::isfinite(want)) {
      if (std::isnan(want) ? !std::isnan(got) : got != want) fail();
      return;
    }
    const double excess = std::max(std::abs(got - want) - rounding, 0.0);
    squared_error_ += excess * excess;
    squared_size_ += std::max(want * want, terms * terms);
  }

  void fail() { squared_error_ = std::numeric_limits<double>::infinity(); }

  double relative() const {
    return squared_error_ == 0 ? 0 : std::sqrt(squared_error_ / squared_size_);
  }

 private:
  double squared_error_ = 0;
  double squared_size_ = 0;
};

}  // namespace quantkernels::reference
