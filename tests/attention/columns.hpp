// Shaping the logits of a test's inputs.
#pragma once

#include <cstdint>

#include "attention/harness.hpp"

namespace quantkernels::test {

/// Gives the first `columns` of each token the real value `value(token)`. For one batch and head.
template <class Value>
void set_columns(HostOperand& operand, std::int64_t columns, const Value& value) {
  for (std::int64_t token = 0; token < operand.values.shape()[1]; ++token) {
    const std::int64_t first = operand.values.index_of({0, token, 0, 0});
    const double scale =
        operand.scales.is_present() ? operand.scales.get(operand.scale_index(first)) : 1;
    for (std::int64_t column = 0; column < columns; ++column) {
      operand.values.set(first + column, static_cast<float>(value(token) / scale));
    }
  }
}

/// Along the keys, some rows' products rise by up to 512 in all, and others fall.
inline void make_logits_rise_and_fall(AttentionInputs& inputs) {
  const std::int64_t keys = inputs.k.values.shape()[1];
  set_columns(inputs.q, 16, [](std::int64_t query) { return query % 9 - 4; });
  set_columns(inputs.k, 16, [&](std::int64_t key) { return 8.0 * key / keys - 4; });
}

}  // namespace quantkernels::test
