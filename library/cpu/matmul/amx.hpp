// The int8 engine for AMX. Its instructions are written in assembly, because GCC's intrinsics do
// not declare the memory that they read.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/matmul/vnni.hpp"
#include "quantkernels/gemm_scale.hpp"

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

template <int tile>
HWY_INLINE void load(const std::int32_t* from, std::int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
}

/// For words that should not displace others from L1.
template <int tile>
HWY_INLINE void load_once(const std::int32_t* from, std::int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(tile) : "memory");
}

template <int tile>
HWY_INLINE void store(std::int32_t* to, std::int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(tile) : "memory");
}

template <int sum, int a, int b>
HWY_INLINE void multiply_add() {
  asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sum), "i"(a), "i"(b));
}

}  // namespace amx

/// Registers 0 to 3 hold a square of accumulators, 4 and 5 its rows of a, and 6 and 7 its columns
/// of b.
class AmxEngine {
 public:
  using Arithmetic = ByteQuads;
  using StreamArithmetic = VnniArithmetic;
  using Word = std::int32_t;

  static constexpr int row_step = 2 * amx::side;
  static constexpr int word_step = amx::side;
  static constexpr int panel_columns = 2 * amx::side;
  static constexpr int least_scale_block = gemm_scale_block;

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
  static void multiply_square(const PackedProduct<Word, Word>& product, int row, int column) {
    const Rows<Word> sums = product.sums.from(row, column);
    amx::load<0>(sums[0], sums.stride);
    amx::load<1>(sums[0] + amx::side, sums.stride);
    amx::load<2>(sums[amx::side], sums.stride);
    amx::load<3>(sums[amx::side] + amx::side, sums.stride);
    add_products(product, row, column, 0, product.words);
    store_square(sums);
  }

  static void multiply_square(const PackedProduct<Word, float>& product, int first_row,
                              int column) {
    constexpr int block_words = gemm_scale_block / Arithmetic::per_word;
    constexpr int most_blocks = chunk_words<Word> / block_words;
    alignas(cache_line_bytes) std::array<std::array<Word, row_step * panel_columns>, most_blocks>
        squares;
    const int blocks = ceil_div(product.words, block_words);
    for (int block = 0; block < blocks; ++block) {
      amx::clear<0>();
      amx::clear<1>();
      amx::clear<2>();
      amx::clear<3>();
      add_products(product, first_row, column, block * block_words,
                   std::min((block + 1) * block_words, product.words));
      store_square({squares[block].data(), panel_columns});
    }
    const Rows<float> sums = product.sums.from(first_row, column);
    for (int block = 0; block < blocks; ++block) {
      const float* const a_scales = product.a_scales[block] + first_row;
      const float* const b_scales = product.b_scales[block] + column;
      for (int row = 0; row < row_step; ++row) {
        QK_UNROLL for (int lane = 0; lane < panel_columns; lane += lanes) {
          add_scaled<Word>(load_vector(&squares[block][row * panel_columns + lane]), a_scales[row],
                           b_scales + lane, sums[row] + lane);
        }
      }
    }
  }

  template <class Sum>
  HWY_INLINE static void add_products(const PackedProduct<Word, Sum>& product, int row, int column,
                                      int first_word, int end_word) {
    const Rows<const Word> a{product.a + row * packed_stride<Word>, packed_stride<Word>};
    const Rows<const Word> b{product.b + column * product.b_words, panel_columns};
    for (int word = first_word; word < end_word; word += word_step) {
      amx::load<4>(a[0] + word, a.stride);
      amx::load_once<6>(b[word], b.stride);
      amx::multiply_add<0, 4, 6>();
      amx::load_once<7>(b[word] + amx::side, b.stride);
      amx::multiply_add<1, 4, 7>();
      amx::load<5>(a[amx::side] + word, a.stride);
      amx::multiply_add<2, 5, 6>();
      amx::multiply_add<3, 5, 7>();
    }
  }

  HWY_INLINE static void store_square(Rows<Word> to) {
    amx::store<0>(to[0], to.stride);
    amx::store<1>(to[0] + amx::side, to.stride);
    amx::store<2>(to[amx::side], to.stride);
    amx::store<3>(to[amx::side] + amx::side, to.stride);
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline matmul
HWY_AFTER_NAMESPACE();
