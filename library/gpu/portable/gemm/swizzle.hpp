// The portable GEMM's swizzles: of a tile's chunks, against bank conflicts, and of the blocks, for
// L2. Plain C++, so that host tests can include it.
#pragma once

#include <cstdint>

namespace quantkernels::gpu::portable::gemm {

/// The place of a chunk of 16 bytes within its row. A wave reads the same chunk of many rows, which
/// without this exchange would share their banks. It repeats every 16 rows.
template <int row_chunks>
constexpr unsigned swizzled_chunk(unsigned row, unsigned chunk) {
  static_assert(row_chunks == 4 || row_chunks == 8 || row_chunks == 16);
  return chunk ^ ((row_chunks == 4 ? row / 2 : row) % row_chunks);
}

/// gfx942 and gfx950 send blocks round-robin to eight chiplets, each with its own L2. This
/// renumbers them so that the 32 or so on one chiplet are neighbours, and share their operands. It
/// works within short spans, so that idle blocks stay spread over the chiplets.
constexpr std::int64_t in_chiplet_order(std::int64_t block, std::int64_t blocks) {
  constexpr int chiplets = 8;
  constexpr int longest_span = 32 * chiplets;
  const auto place = static_cast<int>(block % longest_span);
  const std::int64_t first = block - place;
  const int span = blocks - first < longest_span ? static_cast<int>(blocks - first) : longest_span;
  const int chiplet = place % chiplets;
  const int with_one_more = span % chiplets;
  return first + (chiplet * (span / chiplets) +
                  (chiplet < with_one_more ? chiplet : with_one_more) + place / chiplets);
}

}  // namespace quantkernels::gpu::portable::gemm
