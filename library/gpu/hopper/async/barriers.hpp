// How a block's specialised warps wait for each other and for TMA.
#pragma once

#include <cstdint>

#include "gpu/hopper/async/cluster.hpp"
#include "gpu/hopper/async/warp.hpp"

namespace quantkernels::gpu::hopper::inline async {

/// Orders this thread's shared memory accesses before those of wgmma and TMA.
QK_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The hardware's numbered barriers. 0 is the whole block's.
enum NamedBarrier : std::uint8_t {
  consumer_barrier = 1,
  first_ping_pong_barrier,
  first_warpgroup_barrier = 5
};

/// Waits for a block's consumer warpgroups.
template <int warpgroups>
QK_DEVICE void sync_consumers() {
  asm volatile("bar.sync %0, %1;" ::"n"(int{consumer_barrier}), "n"(warpgroups * warpgroup_size)
               : "memory");
}

/// Waits for the thread's own warpgroup.
QK_DEVICE void sync_warpgroup() {
  asm volatile(
      "bar.sync %0, %1;" ::"r"(first_warpgroup_barrier + unhoisted_thread_index() / warpgroup_size),
      "n"(warpgroup_size)
      : "memory");
}

/// One lane arrives at a barrier for its whole warp. A race checker does not follow that.
#if defined(QK_EVERY_LANE_ARRIVES)
inline constexpr int arrivals_per_warp = warp_size;
#else
inline constexpr int arrivals_per_warp = 1;
#endif

/// Starts a copy from global to shared memory. See `Barrier::arrive_after_words`.
QK_DEVICE void copy_word(float& to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&to)), "l"(from)
               : "memory");
}

/// Starts a copy to a shared address. Unless the source `exists`, it reads nothing and writes
/// zeros.
template <int bytes>
QK_DEVICE void copy_async(std::uint32_t to, const void* from, bool exists) {
  if constexpr (bytes == 16) {
    copy_16_bytes_async(__cvta_shared_to_generic(to), from, exists);
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(bytes),
                 "r"(exists ? bytes : 0)
                 : "memory");
  }
}

/// An mbarrier. A phase ends when its arrivals, and any bytes that they announced, have come.
class Barrier {
 public:
  QK_DEVICE void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  QK_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  /// Once this thread's calls to `copy_word` so far have landed.
  QK_DEVICE void arrive_after_words() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  QK_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// For a whole warp, as a Role counts it by default.
  QK_DEVICE void arrive_as_warp(int expected_bytes = 0) {
    __syncwarp();
    if (is_elected()) {
      expected_bytes > 0 ? arrive_expecting(expected_bytes) : arrive();
    } else if constexpr (arrivals_per_warp > 1) {
      arrive();
    }
  }

  /// The same at this barrier's twin in each of `peers`.
  QK_DEVICE void arrive_as_warp(Peers peers) {
    __syncwarp();
    if constexpr (arrivals_per_warp > 1) {
      for (int peer = 0; peer < peers.count; ++peer) arrive_in(peers.rank_of(peer), true);
    } else {
      arrive_in(peers.rank_of(lane_index()), lane_index() < peers.count);
    }
  }

  QK_DEVICE void wait(std::uint32_t parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  QK_DEVICE std::uint32_t address() { return shared_address(&state_); }

 private:
  /// A branch in place of `arrives` would make ptxas doubt that what follows is uniform.
  QK_DEVICE void arrive_in(int rank, bool arrives) {
    asm volatile(
        "{ .reg .pred arrives; setp.ne.u32 arrives, %1, 0;\n"
        "@arrives mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(twin_of(address(), rank)),
        "r"(arrives ? 1 : 0)
        : "memory");
  }

  std::uint64_t state_;
};

/// Makes warpgroups take the tensor cores in rotation, so that one's arithmetic runs under
/// another's MMAs. Each must take as many turns as the others.
template <int warpgroups>
class PingPong {
 public:
  QK_DEVICE explicit PingPong(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == warpgroups - 1) pass();
  }

  QK_DEVICE void wait() const {
    if constexpr (warpgroups > 1) {
      asm volatile("bar.sync %0, %1;" ::"r"(first_ping_pong_barrier + warpgroup_),
                   "n"(2 * warpgroup_size));
    }
  }

  QK_DEVICE void pass() const {
    if constexpr (warpgroups > 1) {
      const int next = warpgroup_ + 1 == warpgroups ? 0 : warpgroup_ + 1;
      asm volatile("bar.arrive %0, %1;" ::"r"(first_ping_pong_barrier + next),
                   "n"(2 * warpgroup_size));
    }
  }

 private:
  int warpgroup_;
};

}  // namespace quantkernels::gpu::hopper::inline async
