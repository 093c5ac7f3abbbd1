// A block's place in its cluster, and the other blocks' shared memory.
#pragma once

#include <cstdint>

#include "gpu/arch/memory.hpp"
#include "gpu/arch/thread.hpp"

namespace quantkernels::gpu::hopper::inline async {

/// Some blocks of the cluster.
struct Peers {
  int first;
  int count;
  int step = 1;

  QK_DEVICE int rank_of(int peer) const { return first + peer * step; }
};

QK_DEVICE int cluster_index() { return static_cast<int>(__clusterIdx().x); }
QK_DEVICE int rank_in_cluster() { return static_cast<int>(__clusterRelativeBlockRank()); }

/// Shows the cluster the barriers that this thread has initialised, when it next arrives.
QK_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// It orders no other writes, which would take a slow fence.
QK_DEVICE void arrive_at_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

/// Until every thread of the cluster has arrived.
QK_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// The same place in the shared memory of the block of that rank.
QK_DEVICE std::uint32_t twin_of(std::uint32_t address, int rank) {
  std::uint32_t twin = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address), "r"(rank));
  return twin;
}

/// Writes to a twin address, and counts the bytes at a barrier in the same block.
QK_DEVICE void send(std::uint32_t to, const Words<4>& words, std::uint32_t barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]), "r"(barrier)
      : "memory");
}

}  // namespace quantkernels::gpu::hopper::inline async
