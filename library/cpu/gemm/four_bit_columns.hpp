// What the streams of a 4-bit b share: four of b's rows, which are four columns of the product.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/gemm/nibbles.hpp"
#include "cpu/gemm/scales.hpp"
#include "cpu/gemm/stream.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

/// A span is as much of K as one vector of codes holds.
inline constexpr int span_k = nibbles_per_word * lanes;

/// Past the tile's edge the columns repeat the last, into sums that nothing reads.
struct FourBitColumns {
  static constexpr int count = 4;
  static constexpr int span_bytes = span_k / 2;
  static constexpr int block_stride = stream_k / least_block_k + lanes;

  /// A number for each column and block. Past the last block it stays 0, as a's padding needs.
  template <class T>
  using ByBlock = std::array<T, count * block_stride>;

  HWY_INLINE void move_to(const GemmProblem& problem, const Window& window) {
    bytes_to_next = count * problem.b.row_stride / 2;
    depth = window.depth;
    k_shift = problem.b_scales.k_shift;
    const int whole_bytes = depth / span_k * span_bytes;
    for (int column = 0; column < count; ++column) {
      const int row = window.first_row + std::min(column, window.rows - 1);
      codes[column] = problem.b.nibbles_at(window.group, row, window.first_k);
      std::copy(codes[column] + whole_bytes, codes[column] + depth / 2, short_span[column].begin());
    }
    widen_scales(problem.b_scales, window, {scales.data(), block_stride});
  }

  /// The whole span that begins at `k`. It prefetches the same span of the next columns.
  HWY_INLINE const std::uint8_t* span(int column, std::int64_t k) const {
    const std::uint8_t* const bytes = codes[column] + (k >> 1);
    prefetch(bytes, bytes_to_next);
    return HWY_LIKELY(k + span_k <= depth) ? bytes : short_span[column].data();
  }

  alignas(cache_line_bytes) ByBlock<float> scales{};
  std::array<std::array<std::uint8_t, span_bytes>, count> short_span{};
  std::array<const std::uint8_t*, count> codes{};
  std::int64_t bytes_to_next = 0;
  int depth = 0;
  int k_shift = 0;
};

HWY_INLINE void add_lane_sums(const FourVectors& totals, float* sums) {
  std::array<float, FourBitColumns::count> terms{};
  store_lane_sums(totals, terms.data());
  for (int column = 0; column < FourBitColumns::count; ++column) sums[column] += terms[column];
}

/// A main loop has:
///
///   reorder    puts a span of a in the order in which the loop widens b's codes
///   move_to    finds the next columns
///   multiply   adds their products with a strip of a's rows to the sums
template <class MainLoop>
void stream_columns(const StreamedProduct<float, float>& product) {
  constexpr int strip_rows = vector_registers / 8;
  const Tile& tile = product.tile;
  for (int row = 0; row < tile.rows; ++row) {
    float* const a = product.a[row];
    std::fill(a + product.depth, a + round_up(product.depth, span_k), 0.0F);
    for (int k = 0; k < product.depth; k += span_k) MainLoop::reorder(a + k);
  }

  MainLoop loop;
  for (int column = 0; column < tile.columns; column += FourBitColumns::count) {
    const int live = std::min(FourBitColumns::count, tile.columns - column);
    loop.move_to(product.problem,
                 {tile.group, tile.first_column + column, live, product.first_k, product.depth});
    int row = 0;
    const auto multiply_strips = [&]<int rows>() HWY_ATTR {
      for (; row + rows <= tile.rows; row += rows) {
        loop.template multiply<rows>(product.a.from(row), product.sums.from(row, column));
      }
    };
    multiply_strips.template operator()<strip_rows>();
    multiply_strips.template operator()<2>();
    multiply_strips.template operator()<1>();
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
