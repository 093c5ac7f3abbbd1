// AVX-512's main loop for int4 with zero points. One vector holds the 16 weights that a block's
// codes can stand for, so looking a code up replaces the subtraction.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/gemm/four_bit_columns.hpp"

#if HWY_TARGET == HWY_AVX3

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

constexpr std::array<NibbleValues, 256> subtract_every_zero_point() {
  std::array<NibbleValues, 256> tables{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int code = 0; code < 16; ++code) {
      tables[byte][code] = nibble_values<Int4>[code] - static_cast<std::int8_t>(byte);
    }
  }
  return tables;
}

/// `code − zero point`, by the zero point's byte and then the code.
alignas(cache_line_bytes) inline constexpr auto int4_differences = subtract_every_zero_point();

/// Each lane takes one byte of codes, so that a pair of vectors lies within a block.
template <int block_k>
class TableLoop {
 public:
  /// Each pair of vectors as its even columns, and then its odd ones.
  HWY_INLINE static void reorder(float* span) {
    for (float* pair = span; pair < span + span_k; pair += pair_k) {
      const auto [low, high] = load_pair(pair);
      store(hn::ConcatEven(FloatTag(), high, low), pair);
      store(hn::ConcatOdd(FloatTag(), high, low), pair + lanes);
    }
  }

  HWY_INLINE void move_to(const GemmProblem& problem, const Window& window) {
    b_.move_to(problem, window);
    const MatrixScales& zero_points = problem.b_zero_points;
    const std::int64_t k_stride = zero_points.k_stride;
    const int blocks = ceil_div(window.depth, block_k);
    for (int column = 0; column < window.rows; ++column) {
      const std::uint8_t* const from =
          static_cast<const std::uint8_t*>(zero_points.data) +
          zero_points.index(window.group, window.first_row + column, window.first_k / block_k);
      std::uint8_t* const to = &zero_points_[column * block_stride];
      for (int block = 0; block < blocks; block += cache_line_bytes) {
        prefetch(from + block * k_stride, scale_rows_ahead * zero_points.row_stride);
      }
      if (k_stride == 1) {
        std::copy_n(from, blocks, to);
      } else {
        for (int block = 0; block < blocks; ++block) to[block] = from[block * k_stride];
      }
    }
  }

  template <int rows>
  HWY_NOINLINE void multiply(Rows<float> a, Rows<float> sums) const {
    // One row has too few sums to cover an FMA's latency, so its odd columns get their own.
    constexpr int odd_offset = rows == 1 ? 1 : 0;
    auto totals = zero_grid<rows + odd_offset, columns>();
    for (std::int64_t first = 0; first < b_.depth; first += span_k) {
      std::array<const std::uint8_t*, columns> spans{};
      QK_UNROLL for (int column = 0; column < columns; ++column) spans[column] =
          b_.span(column, first);
      QK_UNROLL for (int k = 0; k < span_k; k += pair_k) {
        QK_UNROLL for (int column = 0; column < columns; ++column) {
          const Floats table = table_of(column, first / block_k + k / block_k);
          const Ints bytes =
              hn::PromoteTo(IntTag(), hn::LoadU(TagOf<std::uint8_t>(), spans[column] + k / 2));
          QK_UNROLL for (int place = 0; place < 2; ++place) {
            const Floats weights = look_up_nibbles(table, bytes, place);
            QK_UNROLL for (int row = 0; row < rows; ++row) {
              Floats& total = totals[row + place * odd_offset][column];
              total = hn::MulAdd(load(a[row] + first + k + place * lanes), weights, total);
            }
          }
        }
      }
    }
    QK_UNROLL for (int row = 0; row < rows + odd_offset; ++row) {
      add_lane_sums(totals[row], sums[row % rows]);
    }
  }

 private:
  static constexpr int columns = FourBitColumns::count;
  static constexpr int block_stride = FourBitColumns::block_stride;
  static constexpr int pair_k = 2 * lanes;

  HWY_INLINE Floats table_of(int column, std::int64_t block) const {
    const std::int64_t place = column * block_stride + block;
    return hn::Mul(load(int4_differences[zero_points_[place]].data()), floats(b_.scales[place]));
  }

  FourBitColumns b_;
  FourBitColumns::ByBlock<std::uint8_t> zero_points_{};
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();

#endif
