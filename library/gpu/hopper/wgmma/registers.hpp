// The matrices that a warpgroup holds in registers: wgmma's accumulator, and its left operand.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/hopper/async/warp.hpp"
#include "gpu/hopper/wgmma/instruction.hpp"

namespace quantkernels::gpu::hopper::inline wgmma {

inline constexpr int warpgroup_rows = 64;
/// A thread holds part of two rows, eight apart. The four lanes of a quad share them.
inline constexpr int thread_rows = 2;

QK_DEVICE int quad_lane() { return thread_index() % 4; }

/// Within the warpgroup's 64.
QK_DEVICE int row_of_thread(int i, int thread = thread_index()) {
  return thread % warpgroup_size / warp_size * 16 + thread % warp_size / 4 + 8 * i;
}

/// 64 × `columns`. Of every eight columns, a thread holds two adjacent ones.
template <int columns, class Sum = float>
struct Accumulator {
  static constexpr int lane_rows = thread_rows;
  static constexpr int lane_columns = columns / 4;

  /// A lane's column j is `first_column() + column_offset(j)`.
  QK_DEVICE static int first_column() { return 2 * quad_lane(); }
  static constexpr int column_offset(int j) { return j / 2 * 8 + j % 2; }

  /// Bit j is set if the lane's column j lies before `column`.
  QK_DEVICE static unsigned columns_before(int column) {
    static_assert(lane_columns <= 32);
    const int offset = max(column - first_column(), 0);
    return __funnelshift_lc(~0U, 0, offset / 8 * 2 + min(offset % 8, 2));
  }

  QK_DEVICE Sum& operator()(int i, int j) { return values[j / 2 * 4 + i * 2 + j % 2]; }

  /// `visit(value, i, j)`, in the registers' order.
  template <class Visit>
  QK_DEVICE void for_each(Visit visit) {
    QK_UNROLL for (int index = 0; index < lane_rows * lane_columns; ++index) {
      visit(values[index], index / 2 % 2, index / 4 * 2 + index % 2);
    }
  }

  /// Stops the compiler from moving uses of the registers across an asynchronous MMA.
  QK_DEVICE void pin() {
    for_each([](Sum& value, int, int) {
      if constexpr (std::is_same_v<Sum, float>) {
        asm volatile("" : "+f"(value)::"memory");
      } else {
        asm volatile("" : "+r"(value)::"memory");
      }
    });
  }

  Sum values[lane_rows * lane_columns];
};

/// 64 × `k`. Words alternate between the thread's two rows.
template <class ElementType, int k>
struct RegisterOperand {
  using Element = ElementType;
  static constexpr Major major = Major::k;
  static constexpr int per_word = 4 / sizeof(Element);
  static constexpr int word_count = thread_rows * k / 4 / per_word;

  /// `make_word(i, j)` packs `per_word` of an Accumulator's values, from that one on.
  template <class MakeWord>
  QK_DEVICE void fill(MakeWord make_word) {
    QK_UNROLL for (int index = 0; index < word_count; ++index) {
      words[index] = make_word(index % thread_rows, index / thread_rows * per_word);
    }
  }

  /// What the instruction that begins at `first_k` takes.
  QK_DEVICE const std::uint32_t* at(int first_k) const { return &words[first_k / per_word / 2]; }

  QK_DEVICE void pin() {
    QK_UNROLL for (std::uint32_t& word : words) asm volatile("" : "+r"(word)::"memory");
  }

  std::uint32_t words[word_count];
};

}  // namespace quantkernels::gpu::hopper::inline wgmma
