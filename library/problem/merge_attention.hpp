// A validated call of merge_attention.
#pragma once

#include <cstdint>

#include "base/divisor.hpp"
#include "base/kernel.hpp"
#include "problem/attention_tensors.hpp"
#include "quantkernels/merge_attention.h"

namespace quantkernels::inline problem {

struct RowPlace {
  int batch;
  int query;
  int head;

  template <class T>
  QK_HOST_DEVICE T* in(const HeadTensor& tensor) const {
    return tensor.row<T>(batch, query, head);
  }
};

struct MergeAttentionProblem {
  static constexpr const char* operation = "merge_attention";

  struct Part {
    HeadTensor out;
    HeadTensor lse;
  };

  DType input_type;
  DType out_type;
  std::int64_t rows;
  Divisor queries;
  Divisor heads;
  int size;
  int part_count;
  Part parts[QK_MAX_ATTENTION_PARTS];  // NOLINT(*-avoid-c-arrays): device code indexes it.
  HeadTensor out;
  HeadTensor lse;  ///< `data` is null when it is not wanted.

  QK_HOST_DEVICE RowPlace place_of(std::int64_t row) const {
    const auto [token, head] = heads.divide(row);
    const auto [batch, query] = queries.divide(token);
    return {static_cast<int>(batch), static_cast<int>(query), static_cast<int>(head)};
  }

  /// Finite, so that a row that is masked in all parts has weights of 0. A NaN stays in its weight.
  QK_HOST_DEVICE float largest_lse(RowPlace place) const {
    float largest = -0x1.fffffep127F;
    for (int part = 0; part < part_count; ++part) {
      const float lse = *place.in<const float>(parts[part].lse);
      largest = lse > largest ? lse : largest;
    }
    return largest;
  }

  InstanceKey key() const { return InstanceKey({input_type}); }
  bool is_empty() const { return rows == 0; }
};

}  // namespace quantkernels::inline problem
