// Attention's dropout, on one row of a tile.
#pragma once

#include <cstdint>

#include "cpu/attention/keys.hpp"
#include "cpu/attention/logits.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention {
inline namespace HWY_NAMESPACE {

/// Zeroes the elements for the keys that are dropped, and scales the others.
HWY_NOINLINE inline void drop(const SeededDropout& dropout, int batch, const RowLogits& row,
                              KeyRange keys, float* elements) {
  constexpr int word_keys = DropoutStream::word_keys;
  const DropoutStream stream = dropout.stream();
  const auto scale = static_cast<float>(dropout.keep_scale);
  for (int word = keys.begin / word_keys; word * word_keys < keys.end; ++word) {
    const std::uint32_t kept = stream.kept_keys(batch, row.head, row.query, word);
    const int end = std::min((word + 1) * word_keys, keys.end);
    for (int key = std::max(word * word_keys, keys.begin); key < end; ++key) {
      const float factor = static_cast<float>(kept >> key % word_keys & 1U) * scale;
      elements[key - keys.begin] *= factor;
    }
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention
HWY_AFTER_NAMESPACE();
