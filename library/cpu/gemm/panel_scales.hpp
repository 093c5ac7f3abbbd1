// Scales as the packed products read them, with a lane for each row.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/gemm/scales.hpp"
#include "cpu/matmul/packing.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::gemm {
inline namespace HWY_NAMESPACE {

/// Up to `count` 32-bit items from each of `lanes` rows, which become a vector for each item.
template <int count>
class LaneRows {
 public:
  Rows<float> rows() { return {by_row_.data(), count}; }
  void transpose(int items) { transpose_words<float>(rows(), items, {by_item_.data(), lanes}); }
  HWY_INLINE Floats operator[](int item) const { return load(&by_item_[item * lanes]); }

 private:
  alignas(cache_line_bytes) std::array<float, lanes * count> by_row_{};
  alignas(cache_line_bytes) std::array<float, lanes * count> by_item_{};
};

/// The scales of at most `lanes` rows, for one chunk of K.
class LaneScales {
 public:
  void read(const MatrixScales& scales, const Window& window) {
    k_shift_ = scales.k_shift;
    widen_scales(scales, window, blocks_.rows());
    blocks_.transpose(ceil_div(window.depth, 1 << k_shift_));
  }

  /// `k` counts from the window's first.
  HWY_INLINE Floats at(int k) const { return blocks_[k >> k_shift_]; }

 private:
  /// The shortest blocks take eight words: 16 elements in pairs, or 32 in fours.
  LaneRows<chunk_words<float> / 8> blocks_;
  int k_shift_ = 0;
};

/// Writes [k-block][row], and clears the rest of each k-block's room.
inline void gather_scales(const MatrixScales& scales, const Window& window, int block_k,
                          Rows<float> to) {
  const int blocks = ceil_div(window.depth, block_k);
  LaneScales part;
  for (int row = 0; row < window.rows; row += lanes) {
    part.read(scales, window.rows_from(row, lanes));
    for (int block = 0; block < blocks; ++block) store(part.at(block * block_k), to[block] + row);
  }
  for (int block = 0; block < blocks; ++block) {
    std::fill(to[block] + window.rows, to[block + 1], 0.0F);
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::gemm
HWY_AFTER_NAMESPACE();
