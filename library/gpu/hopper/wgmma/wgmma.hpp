// A warpgroup's asynchronous matrix products, and the register tiles that they use.
#pragma once

#include <cstdint>

#include "gpu/hopper/wgmma/instructions.hpp"
#include "gpu/hopper/wgmma/shared_tile.hpp"

namespace quantkernels::gpu::hopper::inline wgmma {

inline constexpr int warpgroup_rows = 64;
/// A thread holds part of two rows, eight apart. The four lanes of a quad share them.
inline constexpr int thread_rows = 2;

QK_DEVICE int quad_lane() { return thread_index() % 4; }

/// Within the warpgroup's 64.
QK_DEVICE int row_of_thread(int row) {
  return thread_index() % warpgroup_size / warp_size * 16 + lane_index() / 4 + 8 * row;
}

/// 64 × `column_count` sums. Of every eight columns, a thread holds two adjacent ones.
template <int column_count, class Sum = float>
struct Accumulator {
  static constexpr int columns = column_count;
  static constexpr int per_row = columns / 4;

  /// Counted from the thread's first column, which is `2 * quad_lane()`.
  static constexpr int column_of(int item) { return item / 2 * 8 + item % 2; }

  QK_DEVICE Sum& at(int row, int item) { return values[item / 2 * 4 + row * 2 + item % 2]; }

  /// `visit(value, row, item)`
  template <class Visit>
  QK_DEVICE void for_each(Visit visit) {
    QK_UNROLL
    for (int index = 0; index < thread_rows * per_row; ++index) {
      visit(values[index], index / 2 % 2, index / 4 * 2 + index % 2);
    }
  }

  /// Stops the compiler from moving uses of the registers across an asynchronous product.
  QK_DEVICE void pin() {
    for_each([](Sum& value, int, int) {
      if constexpr (std::is_same_v<Sum, float>) {
        asm volatile("" : "+f"(value)::"memory");
      } else {
        asm volatile("" : "+r"(value)::"memory");
      }
    });
  }

  Sum values[thread_rows * per_row];
};

/// 64 × `depth`, as a product's left operand. Words alternate between the thread's two rows.
template <class Element, int depth>
struct RegisterOperand {
  static constexpr int per_word = 4 / sizeof(Element);
  static constexpr int words_per_row = depth / 4 / per_word;

  /// `make_word(row, item)` packs `per_word` of an Accumulator's items, starting at that one.
  template <class MakeWord>
  QK_DEVICE void fill(MakeWord make_word) {
    QK_UNROLL
    for (int index = 0; index < thread_rows * words_per_row; ++index) {
      words[index] = make_word(index % thread_rows, index / thread_rows * per_word);
    }
  }

  QK_DEVICE void pin() {
    QK_UNROLL
    for (std::uint32_t& word : words) asm volatile("" : "+r"(word)::"memory");
  }

  std::uint32_t words[thread_rows * words_per_row];
};

template <class Element>
inline constexpr int instruction_depth = 32 / sizeof(Element);

QK_DEVICE void open_product() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
QK_DEVICE void close_product() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for every product but the `pending` latest.
template <int pending>
QK_DEVICE void finish_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// The same, when `result` is among those waited for.
template <int pending, int columns, class Sum>
QK_DEVICE void finish_product(Accumulator<columns, Sum>& result) {
  finish_products<pending>();
  result.pin();
}

/// Where a product's 64 rows of a and its rows of b begin, and whether it adds to the result.
struct ProductPlace {
  int a_row = 0;
  int b_row = 0;
  bool adds = false;
  int part = 0;
};

/// Starts result = a × bᵀ, over the whole depth, or over one part that is `part_depth` deep.
template <int part_depth = 0, class A, class B, int depth, int columns, int a_rows, int b_rows>
QK_DEVICE void start_product(Accumulator<columns, SumOf<A>>& result,
                             const SharedTile<A, a_rows, depth>& a,
                             const SharedTile<B, b_rows, depth>& b, ProductPlace place = {}) {
  constexpr int summed = part_depth > 0 ? part_depth : depth;
  const Descriptor left = a.descriptor(place.a_row);
  const Descriptor right = b.descriptor(place.b_row);
  open_product();
  QK_UNROLL
  for (int k = 0; k < summed; k += instruction_depth<A>) {
    const int column = place.part * summed + k;
    Wgmma<A, B, columns>::issue(result.values, left.at_byte(a.offset_of(0, column)),
                                right.at_byte(b.offset_of(0, column)), k > 0 || place.adds);
  }
  close_product();
}

/// Starts result = a × bᵀ, over the rows of b from `first_row`.
template <class Element, int depth, int columns, int b_rows>
QK_DEVICE void start_product(Accumulator<columns>& result, RegisterOperand<Element, depth>& a,
                             const SharedTile<Element, b_rows, depth>& b, int first_row = 0) {
  const Descriptor right = b.descriptor();
  a.pin();
  open_product();
  QK_UNROLL
  for (int k = 0; k < depth; k += instruction_depth<Element>) {
    Wgmma<Element, Element, columns>::template issue<false>(
        result.values, &a.words[k / instruction_depth<Element> * 4],
        right.at_byte(b.offset_of(first_row, k)), k > 0);
  }
  close_product();
}

/// Starts result += a × bᵀ. A result past the widest instruction is cut after 128 columns.
template <class Element, int depth, int columns>
QK_DEVICE void start_adding_transposed_product(Accumulator<columns>& result,
                                               RegisterOperand<Element, depth>& a,
                                               const SharedTile<Element, columns, depth>& b) {
  constexpr int cut = columns > 256 ? 128 : 0;
  const Descriptor right = b.descriptor();
  a.pin();
  result.pin();
  open_product();
  QK_UNROLL
  for (int k = 0; k < depth; k += instruction_depth<Element>) {
    const std::uint32_t* words = &a.words[k / instruction_depth<Element> * 4];
    if constexpr (cut > 0) {
      Wgmma<Element, Element, cut>::template issue<false>(result.values, words,
                                                          right.at_byte(b.offset_of(0, k)), true);
    }
    Wgmma<Element, Element, columns - cut>::template issue<false>(
        result.values + cut / 2, words, right.at_byte(b.offset_of(cut, k)), true);
  }
  close_product();
}

/// Starts result += a × b, for 16-bit types.
template <class Element, int depth, int columns, int b_columns>
QK_DEVICE void start_adding_product(Accumulator<columns>& result,
                                    RegisterOperand<Element, depth>& a,
                                    const SharedTile<Element, depth, b_columns>& b) {
  static_assert(sizeof(Element) == 2, "wgmma transposes 16-bit operands alone");
  const Descriptor right = b.descriptor();
  a.pin();
  result.pin();
  open_product();
  QK_UNROLL
  for (int k = 0; k < depth; k += instruction_depth<Element>) {
    Wgmma<Element, Element, columns>::template issue<true>(
        result.values, &a.words[k / instruction_depth<Element> * 4],
        right.at_byte(b.offset_of(k, 0)), true);
  }
  close_product();
}

}  // namespace quantkernels::gpu::hopper::inline wgmma
