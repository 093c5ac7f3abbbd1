// A matrix in shared memory, laid out as the copy engine writes it and wgmma reads it.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "gpu/hopper/async/barriers.hpp"

namespace quantkernels::gpu::hopper::inline wgmma {

/// Tells wgmma where an operand lies. Its low bits count 16-byte units.
struct Descriptor {
  std::uint32_t low;
  std::uint32_t high;

  QK_DEVICE std::uint64_t at_byte(int offset) const {
    return std::uint64_t{high} << 32U | (low + offset / 16);
  }
};

/// Where a tile begins in a TmaTensor.
struct Corner {
  int column;
  int row;
  int second;
  int third = 0;
};

struct CachePolicy {
  std::uint64_t bits;
};

/// L2 drops the lines of a streamed tensor first.
QK_DEVICE CachePolicy cache_policy(bool is_streamed) {
  CachePolicy first{}, normal{};
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first.bits));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal.bits));
  return is_streamed ? first : normal;
}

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

  static constexpr std::uint32_t permuted_offset_of(unsigned row, unsigned column) {
    const std::uint32_t offset = offset_of(row, column);
    return offset ^ (offset >> 3U & (row_bytes - 16U));
  }

  QK_DEVICE std::uint32_t address_of(unsigned row, unsigned column) const {
    return shared_address(this) + permuted_offset_of(row, column);
  }

  QK_DEVICE Descriptor descriptor(unsigned first_row = 0) const {
    constexpr std::uint32_t swizzle = row_bytes == 128 ? 1 : 2;
    return {shared_address(this) / 16 + first_row * (row_bytes / 16) + (panel_bytes / 16 << 16U),
            8 * row_bytes / 16 | swizzle << 30U};
  }

  /// Starts a copy from global memory. `arrival` must expect `bytes`. A map with fewer rows fills
  /// them from `row`, which must begin at a multiple of 128 bytes.
  QK_DEVICE void load(const CUtensorMap& map, Corner corner, Barrier& arrival, int row = 0) {
    static_assert(rows <= 256, "the copy engine's limit");
    QK_UNROLL
    for (int column = 0; column < columns; column += panel_columns) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(this) +
                                                       offset_of(row, column)),
          "l"(&map), "r"(corner.column + column), "r"(corner.row), "r"(corner.second),
          "r"(corner.third), "r"(arrival.address())
          : "memory");
    }
  }

  /// The same into this tile of each block of the cluster that has its bit set in `blocks`,
  /// signalling each one's `arrival`. With one bit, that must be this block's.
  QK_DEVICE void load_for(std::uint16_t blocks, const CUtensorMap& map, Corner corner,
                          Barrier& arrival, CachePolicy policy) {
    static_assert(columns == panel_columns);
    asm volatile(
        "{ .reg .pred one, many; setp.eq.u32 one, %9, 1; setp.gt.u32 many, %9, 1;\n"
        "@one cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %8;\n"
        "@many cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8; }" ::"r"(
            shared_address(this)),
        "l"(&map), "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third),
        "r"(arrival.address()), "h"(blocks), "l"(policy.bits), "r"(__popc(blocks))
        : "memory");
  }

  /// Starts a copy to global memory. See `close_stores`.
  QK_DEVICE void store(const CUtensorMap& map, Corner corner) const {
    static_assert(columns == panel_columns);
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
        " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
        "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third),
        "r"(shared_address(this))
        : "memory");
  }

  /// The same, adding to what is there.
  QK_DEVICE void add_to(const CUtensorMap& map, Corner corner) const {
    static_assert(columns == panel_columns);
    asm volatile(
        "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group"
        " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
        "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third),
        "r"(shared_address(this))
        : "memory");
  }

  /// By a whole warp.
  QK_DEVICE void clear_rows(int begin, int end) {
    constexpr int chunk = sizeof(uint4);
#pragma unroll 1
    for (int byte = begin * row_bytes + lane_index() * chunk; byte < end * row_bytes;
         byte += warp_size * chunk) {
      QK_UNROLL
      for (int panel = 0; panel < bytes; panel += panel_bytes) {
        *reinterpret_cast<uint4*>(storage + panel + byte) = {};
      }
    }
  }

  /// The tile as if it began at a multiple of 8 rows, for a map with fewer rows.
  QK_DEVICE SharedTile& from_row(int row) {
    static_assert(columns == panel_columns);
    return *reinterpret_cast<SharedTile*>(storage + row * row_bytes);
  }

  QK_DEVICE Element& at(unsigned row, unsigned column) {
    return *reinterpret_cast<Element*>(storage + permuted_offset_of(row, column));
  }

  unsigned char storage[bytes];
};

/// Starts a copy from global to shared memory. See `Barrier::arrive_after_words`.
QK_DEVICE void copy_word(float& to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&to)), "l"(from)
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

/// Makes one batch of the stores that this thread has started since the last.
QK_DEVICE void close_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but this thread's `pending` latest batches have read their tiles.
template <int pending>
QK_DEVICE void finish_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// Brings one copy's worth into L2.
QK_DEVICE void prefetch(const CUtensorMap& map, Corner corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third));
}

QK_DEVICE void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

}  // namespace quantkernels::gpu::hopper::inline wgmma
