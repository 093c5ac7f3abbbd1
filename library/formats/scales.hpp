// How an amax becomes a scale or a multiplier, on every back end.
#pragma once

#include <cstdint>

#include "quantkernels/formats.hpp"

namespace quantkernels::inline formats {

/// The bits of an fp32 number without its sign. As integers they order like the numbers, with NaN
/// above infinity, so an integer maximum hides no fault and does not depend on the order.
using MagnitudeBits = std::uint32_t;

QK_HOST_DEVICE inline std::uint32_t bits_of(float value) {
  return detail::bit_cast<std::uint32_t>(value);
}

QK_HOST_DEVICE inline float float_of(std::uint32_t bits) { return detail::bit_cast<float>(bits); }

QK_HOST_DEVICE inline MagnitudeBits magnitude_of(float value) {
  return bits_of(value) & ~detail::fp32_sign;
}

/// Processors differ in which NaN their arithmetic gives.
QK_HOST_DEVICE inline float with_canonical_nan(float value) {
  return magnitude_of(value) > detail::fp32_infinity ? float_of(detail::fp32_nan) : value;
}

/// The magnitude of the value already in an accumulated amax. A NaN of either sign stays.
QK_HOST_DEVICE inline MagnitudeBits carried_amax(float before) {
  if (magnitude_of(before) > detail::fp32_infinity) return detail::fp32_nan;
  return bits_of(before) < detail::fp32_sign ? bits_of(before) : 0;
}

QK_HOST_DEVICE inline float raised_amax(float before, MagnitudeBits amax) {
  const MagnitudeBits carried = carried_amax(before);
  return with_canonical_nan(float_of(amax > carried ? amax : carried));
}

/// Folds `amax` into a word that many threads raise. `before` is read from it, because the atomic's
/// integer maximum alone would replace a NaN whose sign bit is set.
template <class Atomics>
QK_HOST_DEVICE void raise_amax(float* place, float before, MagnitudeBits amax) {
  const float raised = raised_amax(before, amax);
  if (bits_of(raised) != bits_of(before)) Atomics::raise(place, raised);
}

struct ScaleRule {
  float max_value;
  bool pow2;

  QK_HOST_DEVICE float scale_for(MagnitudeBits amax) const {
    if (amax == 0) return 1.0F;
    if (amax >= detail::fp32_infinity) return float_of(detail::fp32_nan);
    const float ratio = float_of(amax) / max_value;
    const float scale = ratio > 0x1p-126F ? ratio : 0x1p-126F;
    return pow2 ? float_of((bits_of(scale) + 0x7FFFFFU) & detail::fp32_infinity) : scale;
  }
};

/// Delayed scaling leaves a step that overflowed out of the history's maximum.
QK_HOST_DEVICE inline MagnitudeBits finite_magnitude_of(float entry) {
  return magnitude_of(entry) < detail::fp32_infinity ? magnitude_of(entry) : 0;
}

/// Delayed scaling's step. `target` is what `amax` should be multiplied up to.
QK_HOST_DEVICE inline float next_multiplier(float previous, MagnitudeBits amax, float target) {
  if (amax == 0) return previous;
  constexpr float largest_fp32 = 0x1.fffffep127F;
  const float ratio = target / float_of(amax);
  return ratio < largest_fp32 ? ratio : largest_fp32;
}

}  // namespace quantkernels::inline formats
