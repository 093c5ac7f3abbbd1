// Division by a number that is fixed for a whole kernel, as a product and a shift.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline base {

/// `Count` is a signed integer of 32 or 64 bits.
template <class Count>
class DivisorOf {
 public:
  struct Result {
    Count quotient;
    Count remainder;
  };

  DivisorOf() = default;
  /// For a positive value.
  explicit DivisorOf(Count value)
      : value_(value), shift_(static_cast<int>(std::bit_width(static_cast<Word>(value - 1)))) {
    // The reciprocal, rounded up to one bit more than a word, without its leading 1 (Granlund and
    // Montgomery).
    const Wide excess = (Wide{1} << shift_) - value;
    if (excess != 0) reciprocal_ = static_cast<Word>((excess << word_bits) / value) + 1;
  }

  QK_HOST_DEVICE Count value() const { return value_; }

  /// For any count that is not negative.
  QK_HOST_DEVICE Result divide(Count count) const {
    const auto size = static_cast<Word>(count);
    const auto high = static_cast<Word>(Wide{size} * reciprocal_ >> word_bits);
    const auto quotient = static_cast<Count>((high + size) >> shift_);
    return {quotient, count - quotient * value_};
  }

 private:
  using Word = std::make_unsigned_t<Count>;
  using Wide = std::conditional_t<sizeof(Count) == 8, __uint128_t, std::uint64_t>;
  static constexpr unsigned word_bits = 8 * sizeof(Count);

  Count value_ = 1;
  Word reciprocal_ = 0;
  int shift_ = 0;
};

using Divisor = DivisorOf<std::int64_t>;

}  // namespace quantkernels::inline base
