// Transposing a tile of bytes in shared memory, since FP8 wgmma needs both operands K-major.
//
// Within each group of 16, both axes come out permuted, at no cost:
// - Source rows take the order 0 1 8 9 2 3 10 11 ..., in which a thread holds an Accumulator's
//   columns. An Accumulator then becomes the left operand with no exchange between lanes.
// - Even source columns come before odd ones. A thread's columns 0 2 1 3 of the product are then
//   four adjacent columns.
#pragma once

#include <cstdint>

#include "formats/traits.hpp"
#include "gpu/hopper/wgmma/shared_tile.hpp"

namespace quantkernels::gpu::hopper::inline wgmma {

/// One of `warps` warps does its share of the first `columns`.
template <int warps, int columns, class Element, int rows, int source_columns, int target_rows>
QK_DEVICE void transpose(SharedTile<Element, target_rows, rows>& to,
                         const SharedTile<Element, rows, source_columns>& from, int warp) {
  static_assert(bits_of_type<Element> == 8 && rows == 128 && target_rows >= columns);
  constexpr int row_groups = rows / 32;
  const unsigned lane = lane_index();
  const std::uint32_t first_source = from.address_of(lane, 0);
  const std::uint32_t first_target = to.address_of(lane % 16, lane / 16 * 16);
#pragma unroll 1
  for (unsigned column = warp * 16; column < columns; column += warps * 16) {
    const std::uint32_t source = from.further(first_source, column);
    const std::uint32_t target = first_target + column * to.row_bytes;
    // A word holds two columns of two rows.
    std::uint32_t words[row_groups][4];
    QK_UNROLL for (int group = 0; group < row_groups; ++group) {
      auto& [a, b, c, d] = words[group];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(source + from.offset_of(group * 32, 0))
                   : "memory");
    }
    QK_UNROLL for (int group = 0; group < row_groups; ++group) {
      const auto& [a, b, c, d] = words[group];
      constexpr std::uint32_t even = 0x6420;
      constexpr std::uint32_t odd = 0x7531;
      store_matrices(target ^ (group * 32), __byte_perm(a, b, even), __byte_perm(a, b, odd),
                     __byte_perm(c, d, even), __byte_perm(c, d, odd));
    }
  }
}

}  // namespace quantkernels::gpu::hopper::inline wgmma
