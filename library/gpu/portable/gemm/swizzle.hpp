// The portable GEMM's swizzle of a tile's chunks. Plain C++, so that host tests can include it.
#pragma once

namespace quantkernels::gpu::portable::gemm {

/// The place of a chunk of 16 bytes within its row. A wave reads the same chunk of many rows, which
/// without this exchange would share their banks. It repeats every 16 rows.
template <int row_chunks>
constexpr unsigned swizzled_chunk(unsigned row, unsigned chunk) {
  static_assert(row_chunks == 4 || row_chunks == 8 || row_chunks == 16);
  return chunk ^ ((row_chunks == 4 ? row / 2 : row) % row_chunks);
}

}  // namespace quantkernels::gpu::portable::gemm
