// A block's copy of an operand's e8m0 scales to shared memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/integers.hpp"
#include "gpu/common/gemm_tiles.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::mx_gemm {

/// Other scales do not change along K, and are applied to the sums.
QK_HOST_DEVICE inline bool instruction_applies(const MatrixScales& scales) {
  return scales.type == DType::e8m0;
}

/// Gives each row a byte for each 32 of K, by way of registers, one k-block ahead. Past the edges
/// it repeats the last scale, which there meets only zeros and needs no branch. Scales that
/// `may_be_other` than the instruction's count as 1.
template <class Shape, int tile_rows, bool may_be_other = false>
class ScaleCopy {
  static constexpr std::uint32_t e8m0_one = 127;
  static constexpr int rows_per_pass = Shape::threads / Shape::row_scales;
  static constexpr int passes = ceil_div(tile_rows, rows_per_pass);
  static_assert(passes == 1 || tile_rows % rows_per_pass == 0);

 public:
  QK_DEVICE ScaleCopy(const MatrixScales& source, const WorkTile& tile, int first_row, int rows)
      : source_(source),
        next_k_(tile.k_begin + own_block() * Shape::Instruction::scale_k),
        last_k_(tile.k_end - 1) {
    QK_UNROLL for (int pass = 0; pass < passes; ++pass) {
      row_starts_[pass] = source.index(tile.group, first_row + std::min(own_row(pass), rows - 1));
      staged_[pass] = e8m0_one;
    }
    load();
  }

  /// Call it for each k-block, in order.
  QK_DEVICE void fill(std::uint8_t (&table)[tile_rows][Shape::row_scales]) {
    QK_UNROLL for (int pass = 0; pass < passes; ++pass) {
      if (rows_per_pass <= tile_rows || own_row(pass) < tile_rows) {
        table[own_row(pass)][own_block()] = static_cast<std::uint8_t>(staged_[pass]);
      }
    }
    load();
  }

 private:
  QK_DEVICE static int own_block() { return thread_index() % Shape::row_scales; }
  QK_DEVICE static int own_row(int pass) {
    return thread_index() / Shape::row_scales + pass * rows_per_pass;
  }

  QK_DEVICE void load() {
    if (may_be_other && !instruction_applies(source_)) return;
    const auto* column = static_cast<const std::uint8_t*>(source_.data) +
                         (std::min(next_k_, last_k_) >> source_.k_shift) * source_.k_stride;
    QK_UNROLL for (int pass = 0; pass < passes; ++pass) staged_[pass] = column[row_starts_[pass]];
    next_k_ += Shape::block_k;
  }

  const MatrixScales& source_;
  int next_k_;
  int last_k_;
  std::int64_t row_starts_[passes];
  std::uint32_t staged_[passes];
};

}  // namespace quantkernels::gpu::portable::mx_gemm
