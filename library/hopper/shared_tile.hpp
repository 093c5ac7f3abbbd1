// A matrix in shared memory, laid out as the copy engine writes it and wgmma reads it.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "hopper/sync.hpp"

namespace quantkernels::hopper {

/// Tells wgmma where an operand lies. Its low bits count 16-byte units.
struct Descriptor {
  std::uint32_t low;
  std::uint32_t high;

  QK_DEVICE std::uint64_t at_byte(int offset) const {
    return std::uint64_t{high} << 32U | (low + offset / 16);
  }
};

/// The columns are cut into panels of 128 bytes a row (64 in a narrower tile). Within a panel the
/// 16-byte chunks of each row are permuted, so that eight rows of one column meet every bank.
template <class ElementType, int row_count, int column_count>
struct alignas(1024) SharedTile {
  using Element = ElementType;
  static constexpr int rows = row_count;
  static constexpr int columns = column_count;
  static constexpr int bytes = rows * columns * sizeof(Element);
  static constexpr int row_bytes = columns * sizeof(Element) < 128 ? 64 : 128;
  static constexpr int panel_columns = row_bytes / sizeof(Element);
  static constexpr int panel_bytes = rows * row_bytes;
  static_assert(columns % panel_columns == 0 && rows % 8 == 0);

  /// Where an element lies before the permutation, which wgmma applies by itself.
  static constexpr int offset_of(unsigned row, unsigned column) {
    return static_cast<int>(column / panel_columns * panel_bytes + row * row_bytes +
                            column % panel_columns * sizeof(Element));
  }

  QK_DEVICE std::uint32_t address_of(unsigned row, unsigned column) const {
    const std::uint32_t offset = offset_of(row, column);
    return shared_address(this) + (offset ^ (offset >> 3U & (row_bytes - 16U)));
  }

  QK_DEVICE Descriptor descriptor() const {
    constexpr std::uint32_t swizzle = row_bytes == 128 ? 1 : 2;
    return {shared_address(this) / 16 + (panel_bytes / 16 << 16U),
            8 * row_bytes / 16 | swizzle << 30U};
  }

  /// Starts a copy from a map of three outer axes. `arrival` must expect `bytes`.
  QK_DEVICE void load(const CUtensorMap& map, int row, int second, int third, Barrier& arrival) {
    static_assert(rows <= 256, "the copy engine's limit");
    QK_UNROLL
    for (int column = 0; column < columns; column += panel_columns) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(this) + offset_of(0, column)),
          "l"(&map), "r"(column), "r"(row), "r"(second), "r"(third), "r"(arrival.address())
          : "memory");
    }
  }

  unsigned char storage[bytes];
};

QK_DEVICE void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

}  // namespace quantkernels::hopper
