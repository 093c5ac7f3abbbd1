// A tile of a matrix in shared memory.
#pragma once

namespace quantkernels::gpu::portable {

template <class T, int row_count, int column_count>
struct alignas(16) SharedTile {
  using Element = T;
  static constexpr int rows = row_count;
  static constexpr int columns = column_count;
  /// 16 bytes of padding put the same column of eight rows in different banks.
  static constexpr int pitch = columns + 16 / sizeof(T);

  T at[rows][pitch];
};

}  // namespace quantkernels::gpu::portable
