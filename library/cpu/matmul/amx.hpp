// The engines for AMX. Its instructions are written in assembly, because GCC's intrinsics do not
// declare the memory that they read.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/matmul/bf16_pairs.hpp"
#include "cpu/matmul/vnni.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline matmul {
inline namespace HWY_NAMESPACE {
namespace amx {

/// A tile register holds this many rows of as many words.
inline constexpr int side = 16;

/// Gives all eight registers their full size, for as long as it lives.
class Registers {
 public:
  Registers() {
    struct alignas(64) Layout {
      std::uint8_t palette;
      std::array<std::uint8_t, 15> reserved;
      std::array<std::uint16_t, 16> row_bytes;
      std::array<std::uint8_t, 16> rows;
    };
    static constexpr Layout layout{
        1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {side, side, side, side, side, side, side, side}};
    asm volatile("ldtilecfg %0" : : "m"(layout));
  }
  ~Registers() { asm volatile("tilerelease"); }
  Registers(const Registers&) = delete;
  Registers& operator=(const Registers&) = delete;
};

template <int tile>
HWY_INLINE void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(tile));
}

/// Strides count words.
template <int tile>
HWY_INLINE void load(const void* from, std::int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
}

/// For words that should not displace others from L1.
template <int tile>
HWY_INLINE void load_once(const void* from, std::int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
}

template <int tile>
HWY_INLINE void store(void* to, std::int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(tile) : "memory");
}

/// Of bf16 pairs if words are fp32, and otherwise of int8.
template <class Word, int sum, int a, int b>
HWY_INLINE void multiply_add() {
  if constexpr (std::is_same_v<Word, float>) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sum), "i"(a), "i"(b));
  } else {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sum), "i"(a), "i"(b));
  }
}

// Registers 0 to 3 hold a square of accumulators, 4 and 5 its rows of a, and 6 and 7 its columns
// of b.
inline constexpr int square_side = 2 * side;

HWY_INLINE void clear_square() {
  clear<0>();
  clear<1>();
  clear<2>();
  clear<3>();
}

template <class Word>
HWY_INLINE void load_square(Rows<Word> from) {
  load<0>(from[0], from.stride);
  load<1>(from[0] + side, from.stride);
  load<2>(from[side], from.stride);
  load<3>(from[side] + side, from.stride);
}

template <class Word>
HWY_INLINE void store_square(Rows<Word> to) {
  store<0>(to[0], to.stride);
  store<1>(to[0] + side, to.stride);
  store<2>(to[side], to.stride);
  store<3>(to[side] + side, to.stride);
}

/// Adds `a` [row, word] times `b` [word, column]. `words` is rounded up to a multiple of `side`.
template <class Word>
HWY_INLINE void add_to_square(Rows<Word> a, Rows<Word> b, int words) {
  using Plain = std::remove_const_t<Word>;
  for (int word = 0; word < words; word += side) {
    load<4>(a[0] + word, a.stride);
    load_once<6>(b[word], b.stride);
    multiply_add<Plain, 0, 4, 6>();
    load_once<7>(b[word] + side, b.stride);
    multiply_add<Plain, 1, 4, 7>();
    load<5>(a[side] + word, a.stride);
    multiply_add<Plain, 2, 5, 6>();
    multiply_add<Plain, 3, 5, 7>();
  }
}

}  // namespace amx

template <class Words>
class AmxEngine {
 public:
  using Arithmetic = Words;
  using Word = typename Words::Word;

  static constexpr int row_step = amx::square_side;
  static constexpr int word_step = amx::side;
  static constexpr int panel_columns = amx::square_side;
  static constexpr int least_scale_block = word_step * Words::per_word;

  template <class Sum>
  static void multiply(const PackedProduct<Word, Sum>& product) {
    const amx::Registers registers;
    for (int row = 0; row < product.rows; row += row_step) {
      for (int column = 0; column < product.columns; column += panel_columns) {
        multiply_square(product, row, column);
      }
    }
  }

 private:
  static void multiply_square(const PackedProduct<Word, std::int32_t>& product, int row,
                              int column) {
    const Rows<Word> sums = product.sums.from(row, column);
    amx::load_square(sums);
    add_products(product, row, column, 0, product.words);
    amx::store_square(sums);
  }

  static void multiply_square(const PackedProduct<Word, float>& product, int first_row,
                              int column) {
    // A square is read long after its store, and while it is still in L1.
    constexpr int most_blocks = 4;
    alignas(cache_line_bytes) std::array<std::array<Word, row_step * panel_columns>, most_blocks>
        squares;
    const int block_words = product.is_scaled() ? product.scale_words : product.words;
    const int blocks = ceil_div(product.words, block_words);
    for (int first = 0; first < blocks; first += most_blocks) {
      const int end = std::min(first + most_blocks, blocks);
      for (int block = first; block < end; ++block) {
        amx::clear_square();
        add_products(product, first_row, column, block * block_words,
                     std::min((block + 1) * block_words, product.words));
        amx::store_square<Word>({squares[block - first].data(), panel_columns});
      }
      for (int block = first; block < end; ++block) {
        add_square(product, squares[block - first].data(), block, first_row, column);
      }
    }
  }

  HWY_INLINE static void add_square(const PackedProduct<Word, float>& product, const Word* square,
                                    int block, int first_row, int first_column) {
    for (int row = first_row; row < first_row + row_step; ++row, square += panel_columns) {
      QK_UNROLL for (int lane = 0; lane < panel_columns; lane += lanes) {
        const int column = first_column + lane;
        const auto terms = load_vector(square + lane);
        float* const sums = product.sums[row] + column;
        if (product.is_scaled()) {
          add_scaled<Word>(terms, product.a_scales[block][row], product.b_scales[block] + column,
                           sums);
        } else {
          store(hn::Add(load(sums), convert_lanes<float>(terms)), sums);
        }
      }
    }
  }

  template <class Sum>
  HWY_INLINE static void add_products(const PackedProduct<Word, Sum>& product, int row, int column,
                                      int first_word, int end_word) {
    const Rows<const Word> a{product.a + row * packed_stride<Word>, packed_stride<Word>};
    const Rows<const Word> b{product.b + column * product.b_words, panel_columns};
    amx::add_to_square(a.from(0, first_word), b.from(first_word), end_word - first_word);
  }
};

struct AmxInt8Engine : AmxEngine<ByteQuads> {
  using StreamArithmetic = VnniArithmetic;
};

using AmxBf16Engine = AmxEngine<Bf16Pairs>;

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline matmul
HWY_AFTER_NAMESPACE();
