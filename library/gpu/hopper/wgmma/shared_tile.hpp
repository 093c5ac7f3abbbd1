// A matrix in shared memory, laid out as TMA writes it and wgmma reads it.
#pragma once

#include <cstdint>

#include "gpu/arch/memory.hpp"
#include "gpu/hopper/async/warp.hpp"

namespace quantkernels::gpu::hopper::inline wgmma {

/// The columns are cut into panels of 128 bytes a row (64 in a narrower tile). Within a panel the
/// 16-byte chunks of each row are swizzled, so that eight rows of one column meet every bank.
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

  /// Where an element lies before the swizzle, which wgmma applies by itself.
  static constexpr int offset_of(unsigned row, unsigned column) {
    return static_cast<int>(column / panel_columns * panel_bytes + row * row_bytes +
                            column % panel_columns * sizeof(Element));
  }

  static constexpr std::uint32_t swizzled_offset_of(unsigned row, unsigned column) {
    const std::uint32_t offset = offset_of(row, column);
    return offset ^ (offset >> 3U & (row_bytes - 16U));
  }

  QK_DEVICE std::uint32_t address_of(unsigned row, unsigned column) const {
    return shared_address(this) + swizzled_offset_of(row, column);
  }

  /// The address that many columns further along the row. The swizzle is an exclusive or, so this
  /// is one too, provided that the two column numbers have no bit in common.
  QK_DEVICE static std::uint32_t further(std::uint32_t address, unsigned step) {
    return (address ^ (step % panel_columns * unsigned{sizeof(Element)})) +
           step / panel_columns * panel_bytes;
  }

  /// By a whole warp.
  QK_DEVICE void clear_rows(int begin, int end) {
    constexpr int chunk = sizeof(uint4);
#pragma unroll 1
    for (int byte = begin * row_bytes + lane_index() * chunk; byte < end * row_bytes;
         byte += warp_size * chunk) {
      QK_UNROLL for (int panel = 0; panel < bytes; panel += panel_bytes) {
        *reinterpret_cast<uint4*>(storage + panel + byte) = {};
      }
    }
  }

  QK_DEVICE Element& at(unsigned row, unsigned column) {
    return *reinterpret_cast<Element*>(storage + swizzled_offset_of(row, column));
  }

  unsigned char storage[bytes];
};

QK_DEVICE Words<4> load_shared(std::uint32_t address) {
  Words<4> words;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"(address)
               : "memory");
  return words;
}

QK_DEVICE void store_shared(std::uint32_t address, const Words<4>& words) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words.at[0]),
               "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
               : "memory");
}

/// Writes four 8 × 8 matrices of 16-bit values. Each lane gives the address of one row, and holds
/// two values of each matrix as in an Accumulator.
QK_DEVICE void store_matrices(std::uint32_t row_address, std::uint32_t a, std::uint32_t b,
                              std::uint32_t c, std::uint32_t d) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address), "r"(a),
      "r"(b), "r"(c), "r"(d)
      : "memory");
}

/// The same, but the rows that it writes are the matrices' columns.
QK_DEVICE void store_transposed_matrices(std::uint32_t row_address, std::uint32_t a,
                                         std::uint32_t b, std::uint32_t c, std::uint32_t d) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
      "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}

}  // namespace quantkernels::gpu::hopper::inline wgmma
