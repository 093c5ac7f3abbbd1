// The steps of a validated moe call that come before and after its grouped GEMMs.
#pragma once

#include <cstdint>

#include "base/kernel.hpp"
#include "problem/indices.hpp"
#include "problem/real_table.hpp"
#include "quantkernels/moe.hpp"

namespace quantkernels::inline problem {

enum class MoeStep : std::uint8_t {
  permute,  ///< Sorts the slots by expert, and copies each one's token to its row.
  combine   ///< Sums each token's rows of results.
};

/// Each row of the workspace's matrices starts on a multiple of this many bytes, and is padded.
inline constexpr int moe_row_alignment = 16;

/// x's scales, which follow its rows into a column-major copy.
struct PermutedScales {
  const void* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
  int tokens_per_row;
  int columns;
  int element_bytes;
  void* copy;
  std::int64_t copy_stride;

  /// Whether all the tokens have one scale, or none. Then every field is 0.
  bool are_shared() const { return element_bytes == 0; }

  QK_HOST_DEVICE void copy_one(int token, int row, int column) const {
    const std::int64_t from = token / tokens_per_row * row_stride + column * column_stride;
    const std::int64_t to = column * copy_stride + row;
    const auto as = [&]<class T>(T) {
      static_cast<T*>(copy)[to] = static_cast<const T*>(data)[from];
    };
    element_bytes == 4   ? as(std::uint32_t{})
    : element_bytes == 2 ? as(std::uint16_t{})
                         : as(std::uint8_t{});
  }
};

/// A *slot* is one of a token's `top_k` choices, numbered `token × top_k + place`. Each that names
/// an expert gets a *row* of the grouped GEMMs. An expert's rows are in the order of their slots.
struct MoeProblem {
  static constexpr const char* operation = "moe";
  static constexpr int no_row = QK_NO_EXPERT;
  static constexpr int bad_row = -2;  ///< The slot's id is out of range.

  MoeStep step;
  int tokens;
  int top_k;
  int experts;
  int hidden;

  DType x_type;
  const std::uint8_t* x;
  std::int64_t x_stride;  ///< In bytes, as is `permuted_stride`
  PermutedScales x_scales;
  Indices ids;
  RealTable weights;
  RealTable out;

  // In the workspace
  std::int32_t* offsets;  ///< [experts + 1]: each one's first row
  std::int32_t* rows_of_slots;
  std::uint8_t* permuted;
  std::int64_t permuted_stride;
  RealTable results;

  // These are for the GEMMs.
  int intermediate;
  Indices gate_up_k_order;
  Indices down_k_order;
  Activation activation;
  GateLayout gate;
  bool fast_accumulate;
  bool batch_invariant;
  std::int64_t hadamard;

  QK_HOST_DEVICE int slots() const { return tokens * top_k; }

  /// Or else `no_row` or `bad_row`.
  QK_HOST_DEVICE int expert_of(int token, int place) const {
    const std::int64_t id = ids.at(token, place);
    return id >= no_row && id < experts ? static_cast<int>(id) : bad_row;
  }

  InstanceKey key() const { return InstanceKey({x_type}); }
  bool is_empty() const { return tokens == 0 || hidden == 0; }
};

}  // namespace quantkernels::inline problem
