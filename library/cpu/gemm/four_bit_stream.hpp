// Streams a 4-bit b past a few rows of a.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/gemm/four_bit_columns.hpp"
#include "cpu/gemm/four_bit_tables.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

/// No word of codes crosses a block. So each lane sums its word's eight products and takes its own
/// scale, and blocks of every size cost the same.
template <class B, bool has_zero_points>
class WordLoop {
 public:
  /// As [place in a word][lane].
  HWY_INLINE static void reorder(float* span) {
    const std::array halves{load_columns(span, nibbles_per_word),
                            load_columns(span + 4, nibbles_per_word)};
    QK_UNROLL for (int place = 0; place < nibbles_per_word; ++place) {
      store(halves[place / 4][place % 4], span + place * lanes);
    }
  }

  HWY_INLINE void move_to(const GemmProblem& problem, const Window& window) {
    b_.move_to(problem, window);
    if constexpr (has_zero_points) {
      widen_scales(problem.b_zero_points, window, {zero_points_.data(), block_stride});
    }
  }

  template <int rows>
  HWY_NOINLINE void multiply(Rows<float> a, Rows<float> sums) const {
    const int k_shift = b_.k_shift;
    const Ints k_of_lane = hn::Mul(hn::Iota(IntTag(), 0), ints(nibbles_per_word));
    const auto block_of_lane =
        hn::IndicesFromVec(FloatTag(), hn::ShiftRightSame(k_of_lane, k_shift));
    auto totals = zero_grid<rows, columns>();
    for (std::int64_t k = 0; k < b_.depth; k += span_k) {
      const auto by_lane = [&](const ByBlock& numbers, int column) HWY_ATTR {
        return hn::TableLookupLanes(load(&numbers[column * block_stride + (k >> k_shift)]),
                                    block_of_lane);
      };
      std::array<Ints, columns> words{};
      FourVectors zero_points{};
      QK_UNROLL for (int column = 0; column < columns; ++column) {
        hwy::CopyBytes<FourBitColumns::span_bytes>(b_.span(column, k), &words[column].raw);
        if constexpr (has_zero_points) zero_points[column] = by_lane(zero_points_, column);
      }
      const auto products = multiply_span<rows>({a.data + k, a.stride}, words, zero_points);
      QK_UNROLL for (int column = 0; column < columns; ++column) {
        const Floats scales = by_lane(b_.scales, column);
        QK_UNROLL for (int row = 0; row < rows; ++row) {
          totals[row][column] = hn::MulAdd(products[row][column], scales, totals[row][column]);
        }
      }
    }
    QK_UNROLL for (int row = 0; row < rows; ++row) add_lane_sums(totals[row], sums[row]);
  }

 private:
  static constexpr int columns = FourBitColumns::count;
  static constexpr int block_stride = FourBitColumns::block_stride;
  using ByBlock = FourBitColumns::ByBlock<float>;

  template <int rows>
  HWY_INLINE static VectorGrid<rows, columns> multiply_span(
      Rows<float> a, const std::array<Ints, columns>& words,
      [[maybe_unused]] const FourVectors& zero_points) {
    auto products = zero_grid<rows, columns>();
    QK_UNROLL for (int place = 0; place < nibbles_per_word; ++place) {
      QK_UNROLL for (int column = 0; column < columns; ++column) {
        Floats weights = widen_nibbles<B>(words[column], place);
        if constexpr (has_zero_points) weights = hn::Sub(weights, zero_points[column]);
        QK_UNROLL for (int row = 0; row < rows; ++row) {
          products[row][column] =
              hn::MulAdd(load(a[row] + place * lanes), weights, products[row][column]);
        }
      }
    }
    return products;
  }

  FourBitColumns b_;
  ByBlock zero_points_{};
};

template <class B>
void stream_four_bit(const StreamedProduct<float, float>& product) {
  if constexpr (std::is_same_v<B, Int4>) {
    if (product.problem.has_zero_points()) {
#if HWY_TARGET == HWY_AVX3
      const int block_k = 1 << product.problem.b_zero_points.k_shift;
      if (block_k == 32) return stream_columns<TableLoop<32>>(product);
      if (block_k == 64) return stream_columns<TableLoop<64>>(product);
      if (block_k == 128) return stream_columns<TableLoop<128>>(product);
#endif
      return stream_columns<WordLoop<B, true>>(product);
    }
  }
  stream_columns<WordLoop<B, false>>(product);
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
