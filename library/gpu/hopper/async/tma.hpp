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

/// For a tensor that is read once: L2 drops its lines first. Give no policy otherwise, not even the
/// normal one, since the loads of a GPC's blocks are merged only if they have none.
QK_DEVICE CachePolicy evict_first() {
  CachePolicy policy{};
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy.bits));
  return policy;
}

#define QK_TMA_LOAD(modifiers, operands, ...)                                                 \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" modifiers \
      " [%0], [%1, {%2, %3, %4, %5}], [%6]" operands ";" ::"r"(to),                           \
      "l"(&map), "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third),  \
      "r"(arrival.address())__VA_OPT__(, ) __VA_ARGS__                                        \
      : "memory")

/// Into one panel, at a shared address. `arrival` must expect its bytes.
QK_DEVICE void tma_load(std::uint32_t to, const CUtensorMap& map, Corner corner, Barrier& arrival) {
  QK_TMA_LOAD("", "");
}

QK_DEVICE void tma_load(std::uint32_t to, const CUtensorMap& map, Corner corner, Barrier& arrival,
                        CachePolicy policy) {
  QK_TMA_LOAD(".L2::cache_hint", ", %7", "l"(policy.bits));
}

/// The same for each block of the cluster that has its bit set in `blocks`. It signals each one's
/// `arrival`.
QK_DEVICE void tma_multicast(std::uint32_t to, std::uint16_t blocks, const CUtensorMap& map,
                             Corner corner, Barrier& arrival) {
  QK_TMA_LOAD(".multicast::cluster", ", %7", "h"(blocks));
}

QK_DEVICE void tma_multicast(std::uint32_t to, std::uint16_t blocks, const CUtensorMap& map,
                             Corner corner, Barrier& arrival, CachePolicy policy) {
  QK_TMA_LOAD(".multicast::cluster.L2::cache_hint", ", %7, %8", "h"(blocks), "l"(policy.bits));
}

#undef QK_TMA_LOAD

/// A map with fewer rows than the tile fills them from `row`, which must begin at a multiple of 128
/// bytes.
template <bool is_streamed = false, class Tile>
QK_DEVICE void tma_load(Tile& tile, const CUtensorMap& map, Corner corner, Barrier& arrival,
                        int row = 0) {
  static_assert(Tile::rows <= 256, "TMA's limit");
  QK_UNROLL for (int column = 0; column < Tile::columns; column += Tile::panel_columns) {
    const std::uint32_t to = shared_address(&tile) + Tile::offset_of(row, column);
    const Corner from{corner.column + column, corner.row, corner.second, corner.third};
    is_streamed ? tma_load(to, map, from, arrival, evict_first())
                : tma_load(to, map, from, arrival);
  }
}

/// From one panel, at a shared address.
QK_DEVICE void tma_store(std::uint32_t from, const CUtensorMap& map, Corner corner) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
      " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
      "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third), "r"(from)
      : "memory");
}

/// A store that adds to what is there.
QK_DEVICE void tma_reduce_add(std::uint32_t from, const CUtensorMap& map, Corner corner) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group"
      " [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
      "r"(corner.column), "r"(corner.row), "r"(corner.second), "r"(corner.third), "r"(from)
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
