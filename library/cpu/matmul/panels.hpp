// Multiplies packed operands in vector registers. A few of a's rows stay in L1 while b's panels
// stream from L2.
#pragma once

#include <algorithm>
#include <array>
#include <type_traits>

#include "cpu/matmul/packing.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline matmul {
inline namespace HWY_NAMESPACE {

/// Packed operands for one chunk of K, and their accumulators.
template <class Word, class Sum>
struct PackedProduct {
  const Word* a;
  const Word* b;
  int rows;
  int columns;
  int words;        ///< How many of each row hold elements.
  int b_words;      ///< The same, rounded up to the engine's step: the height of b's panels.
  int scale_words;  ///< How many share a scale.
  Rows<Sum> sums;
  Rows<float> a_scales;  ///< [block of K][row]; null unless scales change along K.
  Rows<float> b_scales;  ///< [block of K][column]
  float least_b;         ///< In bf16 pairs, no element of b but 0 has a smaller magnitude.

  bool is_scaled() const { return std::is_same_v<Sum, float> && a_scales.data != nullptr; }
};

/// Adds a vector of one k-block's products to the accumulators.
template <class Word>
HWY_INLINE void add_scaled(VectorOf<Word> products, float a_scale, const float* b_scales,
                           float* sums) {
  const Floats scales = hn::Mul(floats(a_scale), load(b_scales));
  store(hn::MulAdd(convert_lanes<float>(products), scales, load(sums)), sums);
}

/// An engine multiplies `PackedProduct`s, whose rows and columns are padded to its steps.
template <class VectorArithmetic, int vectors = vector_registers / 8>
class VectorEngine {
 public:
  using Arithmetic = VectorArithmetic;
  using StreamArithmetic = VectorArithmetic;
  using Word = typename Arithmetic::Word;

  static constexpr int row_step = 2;
  static constexpr int word_step = 4;
  static constexpr int panel_columns = vectors * lanes_of<Word>;
  static constexpr int least_scale_block = 16;

  template <class Sum>
  static void multiply(const PackedProduct<Word, Sum>& product) {
    for (int row = 0; row < product.rows; row += strip_steps * row_step) {
      const int steps = std::min(strip_steps, (product.rows - row) / row_step);
      with_constant<strip_steps>(
          steps, [&](auto count) HWY_ATTR { multiply_strip<count() * row_step>(product, row); });
    }
  }

 private:
  // Integer products without a fused addition need spare registers.
  static constexpr int strip_steps = Arithmetic::per_word == 2 && vector_registers == 16 ? 2 : 3;
  static constexpr int stride = packed_stride<Word>;

  template <int rows>
  using Grid = std::array<std::array<VectorOf<Word>, vectors>, rows>;

  template <int rows, class Sum>
  HWY_NOINLINE static void multiply_strip(const PackedProduct<Word, Sum>& product, int first_row) {
    const int block_words = product.is_scaled() ? product.scale_words : chunk_words<Word>;
    for (int block = 0; block * block_words < product.words; ++block) {
      const int first_word = block * block_words;
      const int words = std::min(block_words, product.words - first_word);
      const Word* const a = product.a + first_row * stride + first_word;
      std::array<Word, rows> starts{};
      for (int row = 0; row < rows; ++row) starts[row] = start_of_sum(a + row * stride, words);

      for (int column = 0; column < product.columns; column += panel_columns) {
        const Word* const b = product.b + column * product.b_words + first_word * panel_columns;
        const Rows<Sum> sums = product.sums.from(first_row, column);
        const Grid<rows> grid = multiply_panel<rows>(a, b, words, starts);
        if constexpr (std::is_same_v<Sum, float>) {
          if (product.is_scaled()) {
            add_block<rows>(grid, product.a_scales[block] + first_row,
                            product.b_scales[block] + column, sums);
            continue;
          }
        }
        add_chunk<rows>(grid, sums);
      }
    }
  }

  /// Cancels what b's offset adds to the products with this row of a.
  HWY_INLINE static Word start_of_sum([[maybe_unused]] const Word* a, [[maybe_unused]] int words) {
    if constexpr (Arithmetic::b_offset == 0) {
      return 0;
    } else {
      const Ints offsets = Arithmetic::offset_b(ints(0));
      Ints excess = ints(0);
      for (int word = 0; word < words; word += lanes) {
        // A block of scales may end within the vector.
        const Ints own = hn::IfThenElseZero(hn::FirstN(IntTag(), std::min(words - word, lanes)),
                                            load_vector(a + word));
        excess = Arithmetic::multiply_add(own, offsets, excess);
      }
      return -hn::GetLane(hn::SumOfLanes(IntTag(), excess));
    }
  }

  template <int rows>
  HWY_INLINE static Grid<rows> multiply_panel(const Word* a, const Word* b, int words,
                                              const std::array<Word, rows>& starts) {
    Grid<rows> grid{};
    QK_UNROLL for (int row = 0; row < rows; ++row) {
      QK_UNROLL for (int vector = 0; vector < vectors; ++vector) {
        grid[row][vector] = broadcast(starts[row]);
      }
    }
    for (const Word* const end = a + words; a != end; ++a, b += panel_columns) {
      std::array<VectorOf<Word>, vectors> columns{};
      QK_UNROLL for (int vector = 0; vector < vectors; ++vector) {
        columns[vector] = load_vector(b + vector * lanes_of<Word>);
      }
      QK_UNROLL for (int row = 0; row < rows; ++row) {
        const auto factor = broadcast(a[row * stride]);
        QK_UNROLL for (int vector = 0; vector < vectors; ++vector) {
          grid[row][vector] = Arithmetic::multiply_add(factor, columns[vector], grid[row][vector]);
        }
      }
    }
    return grid;
  }

  template <int rows, class Sum>
  HWY_INLINE static void add_chunk(const Grid<rows>& grid, Rows<Sum> sums) {
    QK_UNROLL for (int row = 0; row < rows; ++row) {
      QK_UNROLL for (int vector = 0; vector < vectors; ++vector) {
        Sum* const sum = sums[row] + vector * lanes_of<Sum>;
        store_vector(hn::Add(load_vector(sum), convert_lanes<Sum>(grid[row][vector])), sum);
      }
    }
  }

  template <int rows>
  HWY_INLINE static void add_block(const Grid<rows>& grid, const float* a_scales,
                                   const float* b_scales, Rows<float> sums) {
    QK_UNROLL for (int row = 0; row < rows; ++row) {
      QK_UNROLL for (int vector = 0; vector < vectors; ++vector) {
        add_scaled<Word>(grid[row][vector], a_scales[row], b_scales + vector * lanes,
                         sums[row] + vector * lanes);
      }
    }
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline matmul
HWY_AFTER_NAMESPACE();
