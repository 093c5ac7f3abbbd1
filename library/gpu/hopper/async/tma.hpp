// Asynchronous copies between a SharedTile and global memory, by the tensor memory accelerator.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "gpu/hopper/async/barriers.hpp"

namespace quantkernels::gpu::hopper::inline async {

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

/// `arrival` must expect the tile's bytes. A map with fewer rows fills them from `row`, which must
/// begin at a multiple of 128 bytes.
template <bool is_streamed = false, class Tile>
QK_DEVICE void tma_load(Tile& tile, const CUtensorMap& map, Corner corner, Barrier& arrival,
                        int row = 0) {
  static_assert(Tile::rows <= 256, "TMA's limit");
  QK_UNROLL for (int column = 0; column < Tile::columns; column += Tile::panel_columns) {
    const std::uint32_t to = shared_address(&tile) + Tile::offset_of(row, column);
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
        "l"(&map), "r"(corner.column + column), "r"(corner.row), "r"(corner.second),
        "r"(corner.third), "r"(arrival.address()), "l"(cache_policy(is_streamed).bits)
        : "memory");
  }
}

/// Loads the tile of each block of the cluster that has its bit set in `blocks`, and signals each
/// one's `arrival`. With one bit, that must be this block's.
template <class Tile>
QK_DEVICE void tma_multicast(Tile& tile, std::uint16_t blocks, const CUtensorMap& map,
                             Corner corner, Barrier& arrival, CachePolicy policy) {
  static_assert(Tile::columns == Tile::panel_columns);
  asm volatile(
      "{ .reg .pred one, many; setp.eq.u32 one, %9, 1; setp.gt.u32 many, %9, 1;\n"
      "@one cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %8;\n"
      "@many cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8; }" ::"r"(
          shared_address(&tile)),
      "l"(&map), "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third),
      "r"(arrival.address()), "h"(blocks), "l"(policy.bits), "r"(__popc(blocks))
      : "memory");
}

template <class Tile>
QK_DEVICE void tma_store(const Tile& tile, const CUtensorMap& map, Corner corner) {
  static_assert(Tile::columns == Tile::panel_columns);
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
      " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
      "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third),
      "r"(shared_address(&tile))
      : "memory");
}

/// A store that adds to what is there.
template <class Tile>
QK_DEVICE void tma_reduce_add(const Tile& tile, const CUtensorMap& map, Corner corner) {
  static_assert(Tile::columns == Tile::panel_columns);
  asm volatile(
      "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group"
      " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
      "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third),
      "r"(shared_address(&tile))
      : "memory");
}

/// Makes one group of the stores that this thread has started since the last.
QK_DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but this thread's `pending` latest groups have read their tiles.
template <int pending>
QK_DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// Brings one load's worth into L2.
QK_DEVICE void prefetch(const CUtensorMap& map, Corner corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third));
}

QK_DEVICE void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

}  // namespace quantkernels::gpu::hopper::inline async
