// What happens to a wave's tile of logits before the softmax. They are in base 2, and the tile's
// columns are the keys from `first_key` on. `row_of(i)` gives the LogitRow of a lane's row i.
#pragma once

#include <cstdint>
#include <limits>
#include <numbers>

#include "gpu/arch/convert.hpp"
#include "gpu/common/soft_cap.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::inline common {

inline constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
inline constexpr float lowest_float = std::numeric_limits<float>::lowest();
inline constexpr float log2_e = std::numbers::log2e_v<float>;

/// A row that pads a tile names one that exists.
struct LogitRow {
  int query;
  int head;
};

/// Calls `visit(logit, i, column_offset)` for each of a lane's logits.
template <class Logits, class Visit>
QK_DEVICE void for_each_logit(Logits& logits, Visit visit) {
  QK_UNROLL for (int i = 0; i < Logits::lane_rows; ++i) {
    QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
      visit(logits(i, j), i, Logits::column_offset(j));
    }
  }
}

/// Models mask with the lowest float, which must stay finite in base 2. The tiny multiple of the
/// bias changes no number, and brings back the −∞ or NaN that the clamp loses.
QK_DEVICE float with_bias(float logit, float bias) {
  const float clamped = __builtin_fmaf(bias, 0x1p-100F, __builtin_fmaxf(bias, lowest_float / 2));
  return __builtin_fmaf(clamped, log2_e, logit);
}

/// Reads the bias of the keys that one instruction spans.
template <class T, class Logits, class RowOf, int rows, int columns>
QK_DEVICE void load_bias(float (&bias)[rows][columns], const AttentionProblem& problem,
                         const Sequence& sequence, int own_key, RowOf row_of) {
  QK_UNROLL for (int i = 0; i < rows; ++i) {
    const LogitRow row = row_of(i);
    const T* from = problem.bias.row<T>(sequence.index, row.head, row.query);
    QK_UNROLL for (int j = 0; j < columns; ++j) {
      const int key = own_key + Logits::column_offset(j);
      bias[i][j] =
          widen(from[(key < sequence.keys ? key : sequence.keys - 1) * problem.bias.key_stride]);
    }
  }
}

template <class Logits, class RowOf>
QK_DEVICE void add_bias_to_first_strip(Logits& logits, const AttentionProblem& problem,
                                       const Sequence& sequence, int first_key, RowOf row_of) {
  const int own_key = first_key + Logits::first_column();
  float bias[Logits::lane_rows][Logits::Layout::columns];
  if (problem.bias.type == DType::fp32) {
    load_bias<float, Logits>(bias, problem, sequence, own_key, row_of);
  } else {
    load_bias<Bf16, Logits>(bias, problem, sequence, own_key, row_of);
  }
  QK_UNROLL for (int i = 0; i < Logits::lane_rows; ++i) {
    QK_UNROLL for (int j = 0; j < Logits::Layout::columns; ++j) {
      // An fp16 was read as the upper half of a float.
      const Fp16 upper{static_cast<std::uint16_t>(conversion::bits_of(bias[i][j]) >> 16U)};
      const float value = problem.bias.type == DType::fp16 ? widen(upper) : bias[i][j];
      logits(i, j) = with_bias(logits(i, j), value);
    }
  }
}

/// A loop that is not unrolled, for rare work. Only constants can index registers, so
/// `change(column)` works on the first instruction's columns, which then move to the end.
template <class Logits, class Change>
QK_DEVICE void rotate_strips(Logits& logits, Change change) {
#pragma unroll 1
  for (int column = 0; column < Logits::width; column += Logits::width / Logits::across) {
    change(column);
    QK_UNROLL for (auto& strips : logits.parts) {
      const auto first = strips[0];
      QK_UNROLL for (int at = 1; at < Logits::across; ++at) strips[at - 1] = strips[at];
      strips[Logits::across - 1] = first;
    }
  }
}

template <class Logits>
QK_DEVICE void cap_logits(Logits& logits, float limit) {
  const SoftCap cap(limit);
  if (limit <= SoftCap::largest_modest_cap) {
    for_each_logit(logits, [&](float& logit, int, int) { logit = cap.by_exponential(logit); });
    return;
  }
  rotate_strips(logits, [&](int /*column*/) {
    QK_UNROLL for (int i = 0; i < Logits::lane_rows; ++i) {
      QK_UNROLL for (int j = 0; j < Logits::Layout::columns; ++j) logits(i, j) = cap(logits(i, j));
    }
  });
}

template <class Logits, class RowOf>
QK_DEVICE void add_alibi(Logits& logits, const AttentionProblem& problem, const Sequence& sequence,
                         int first_key, RowOf row_of) {
  QK_UNROLL for (int i = 0; i < Logits::lane_rows; ++i) {
    const LogitRow row = row_of(i);
    const float slope = problem.alibi_slopes.at(sequence.index, row.head) * log2_e;
    const auto ahead =
        static_cast<float>(first_key + Logits::first_column() - row.query - sequence.diagonal);
    QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
      const float distance = __builtin_fabsf(ahead + static_cast<float>(Logits::column_offset(j)));
      logits(i, j) = __builtin_fmaf(-slope, distance, logits(i, j));
    }
  }
}

/// The soft cap, the bias and ALiBi, whichever the problem has. The sequence must have a key.
template <class Logits, class RowOf>
QK_DEVICE void adjust_logits(Logits& logits, const AttentionProblem& problem,
                             const Sequence& sequence, int first_key, RowOf row_of) {
  if (problem.softcap != 0) cap_logits(logits, problem.softcap * log2_e);
  if (problem.bias.is_present()) {
    rotate_strips(logits, [&](int column) {
      add_bias_to_first_strip(logits, problem, sequence, first_key + column, row_of);
    });
  }
  if (problem.alibi_slopes.is_present) add_alibi(logits, problem, sequence, first_key, row_of);
}

/// Gives −∞ to the keys that a row does not see, whatever their logits were.
template <class Logits, class RowOf>
QK_DEVICE void mask_logits(Logits& logits, const AttentionProblem& problem,
                           const Sequence& sequence, int first_key, RowOf row_of) {
  QK_UNROLL for (int i = 0; i < Logits::lane_rows; ++i) {
    const KeyRange seen = problem.visible_keys(sequence, row_of(i).query);
    const int past_begin = first_key + Logits::first_column() - seen.begin;
    QK_UNROLL for (int j = 0; j < Logits::lane_columns; ++j) {
      // A key before the range wraps to a number beyond it.
      const auto place = static_cast<unsigned>(past_begin + Logits::column_offset(j));
      if (place >= static_cast<unsigned>(seen.end - seen.begin)) logits(i, j) = minus_infinity;
    }
  }
}

}  // namespace quantkernels::gpu::inline common
