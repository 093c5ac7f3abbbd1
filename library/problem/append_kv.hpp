// A validated call of append_kv.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/divisor.hpp"
#include "base/kernel.hpp"
#include "numerics/hadamard.hpp"
#include "problem/head_output.hpp"
#include "quantkernels/append_kv.h"

namespace quantkernels::inline problem {

struct RopeTable {
  const void* data;
  std::int64_t stride;

  template <class T>
  QK_HOST_DEVICE const T* row(std::int64_t position) const {
    return static_cast<const T*>(data) + position * stride;
  }
};

/// RoPE: (x, y) becomes (x cos − y sin, y cos + x sin).
struct Rope {
  Indices positions;  ///< [axes, tokens]; absent without RoPE.
  Indices pair_axes;  ///< Absent where there is just one.
  int axes;
  RopeTable cos, sin;
  bool is_fp32;  ///< Or else the tables have the inputs' type.
  std::int64_t table_rows;
  int first_column;  ///< Even
  int pairs;
  bool is_interleaved;

  /// These give −1 for what is out of range.
  QK_HOST_DEVICE std::int64_t position_of(int token, int axis = 0) const {
    const std::int64_t position = positions.at(axis, token);
    return position >= 0 && position < table_rows ? position : -1;
  }
  QK_HOST_DEVICE int axis_of(int pair) const {
    const std::int64_t axis = pair_axes.is_present() ? pair_axes.at(pair) : 0;
    return axis >= 0 && axis < axes ? static_cast<int>(axis) : -1;
  }
};

/// Where a token's rows go: a page and an offset in it, or for q the token and 0.
struct Destination {
  int batch;  ///< −1 if the token is skipped.
  int token;
};

struct AppendKvProblem {
  static constexpr const char* operation = "append_kv";

  enum Role : std::uint8_t { queries, keys, values };
  static constexpr int roles = 3;

  struct Part {
    HeadTensor input;
    HeadOutput output;
    int heads;  ///< 0 if it is absent.
    int size;
    ChannelFactors smoothing;  ///< It multiplies queries, and divides keys.
  };

  DType input_type;
  DType codes_type;  ///< `none` if no destination has codes.
  int tokens;
  Part parts[roles];  // NOLINT(*-avoid-c-arrays): device code indexes it.

  Indices slots;
  std::int64_t slot_count;
  Divisor page_size;
  Rope rotary;
  Hadamard hadamard;
  PerHead k_mean;  ///< Its batches are tokens.

  /// A slot that is out of range is skipped too.
  QK_HOST_DEVICE Destination destination(int role, int token) const {
    if (role == queries) return {token, 0};
    const std::int64_t slot = slots.at(token);
    if (slot < 0 || slot >= slot_count) return {-1, 0};
    const auto [page, place] = page_size.divide(slot);
    return {static_cast<int>(page), static_cast<int>(place)};
  }

  QK_HOST_DEVICE bool has_bad_slot(int token) const {
    const std::int64_t slot = slots.at(token);
    return slot < QK_NO_SLOT || slot >= slot_count;
  }

  InstanceKey key() const { return InstanceKey({input_type, codes_type}); }
  bool is_empty() const {
    return tokens == 0 || std::ranges::all_of(parts, [](const Part& part) {
             return part.heads == 0 || part.size == 0;
           });
  }
};

}  // namespace quantkernels::inline problem
