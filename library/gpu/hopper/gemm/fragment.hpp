// Going through a thread's part of a tile, whose size along the free axis only the host knows.
#pragma once

#include "gpu/hopper/gemm/shared.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// Calls `visit(j)` for a thread's first j of each 16 along the free axis, up to `size`.
template <class Shape, class Visit>
QK_DEVICE void for_each_16(int size, Visit visit) {
  QK_UNROLL for (int place = 0; place < Shape::tile.free_size(); place += 16) {
    if (place % 32 == 0 && place >= size) break;
    visit(place / 4);
  }
}

/// Calls `visit(i, j)` for a thread's values in a strip's first `size`, and perhaps a few more.
template <class Shape, class Visit>
QK_DEVICE void for_each_value(int size, Visit visit) {
  for_each_16<Shape>(size, [&](int first) {
    QK_UNROLL for (int index = 0; index < 8; ++index) {
      visit(index / 2 % 2, first + index / 4 * 2 + index % 2);
    }
  });
}

/// The entry for a thread's j, of an array that has one for each place on the free axis.
QK_DEVICE float along_free_axis(const float* entries, int j) {
  const float2 pair = reinterpret_cast<const float2*>(entries)[j / 2 * 4 + quad_lane()];
  return j % 2 == 0 ? pair.x : pair.y;
}

}  // namespace quantkernels::gpu::hopper::gemm
