// Division by a number that is fixed for a whole kernel, as a product and a shift.
#pragma once

#include <bit>
#include <cstdint>

#include "quantkernels/formats.hpp"

namespace quantkernels {

class Divisor {
 public:
  struct Result {
    std::int64_t quotient;
    std::int64_t remainder;
  };

  Divisor() = default;
  /// For a positive value.
  explicit Divisor(std::int64_t value)
      : value_(value), shift_(std::bit_width(static_cast<std::uint64_t>(value - 1))) {
    // The reciprocal, rounded up to 65 bits, without its leading 1 (Granlund and Montgomery).
    const Wide excess = (Wide{1} << shift_) - value;
    if (excess != 0) reciprocal_ = static_cast<std::uint64_t>((excess << 64U) / value) + 1;
  }

  QK_HOST_DEVICE std::int64_t value() const { return value_; }

  /// For any count that is not negative.
  QK_HOST_DEVICE Result divide(std::int64_t count) const {
    const auto size = static_cast<std::uint64_t>(count);
    const auto high = static_cast<std::uint64_t>(Wide{size} * reciprocal_ >> 64U);
    const auto quotient = static_cast<std::int64_t>((high + size) >> shift_);
    return {quotient, count - quotient * value_};
  }

 private:
  using Wide = __uint128_t;

  std::int64_t value_ = 1;
  std::uint64_t reciprocal_ = 0;
  int shift_ = 0;
};

}  // namespace quantkernels
