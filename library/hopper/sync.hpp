// How a block's specialised warps wait for each other and for the copy engine.
#pragma once

#include <cstdint>

#include "gpu/arch/async_copy.hpp"
#include "gpu/arch/thread.hpp"

namespace quantkernels::hopper {

using gpu::shared_address;

inline constexpr int warp_size = 32;
inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_size = warpgroup_warps * warp_size;

QK_DEVICE int lane_index() { return gpu::thread_index() & (warp_size - 1); }

/// Shows the compiler that the warp agrees, so what follows can stay in uniform registers.
QK_DEVICE int uniform(int number) { return __reduce_max_sync(~0U, number); }

/// Keeps a number in a register, which the compiler would rather work out anew in every loop.
QK_DEVICE int pinned(int number) { return __shfl_sync(~0U, number, lane_index()); }

QK_DEVICE int warp_index() { return __shfl_sync(~0U, gpu::thread_index() / warp_size, 0); }

/// True in one lane of a converged warp.
QK_DEVICE bool is_elected() {
  std::uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

/// The block's dynamic shared memory. Left to itself, the compiler finds its address anew in every
/// loop, from a slow special register.
template <class T>
QK_DEVICE T& shared_storage() {
  const std::uint32_t address = __shfl_sync(~0U, shared_address(&gpu::shared_memory<T>()), 0);
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// Orders this thread's shared memory accesses before those of wgmma and the copy engine.
QK_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Starts a copy from global to shared memory.
QK_DEVICE void copy_word(float& to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(&to)), "l"(from)
               : "memory");
}

/// Shows the cluster the barriers that this thread has initialised, when it next arrives.
QK_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// It orders no other writes, which would take a slow fence.
QK_DEVICE void arrive_at_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

/// Until every thread of the cluster has arrived.
QK_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Waits for that many warpgroups, in a kernel that has no Turns.
template <int warpgroups>
QK_DEVICE void barrier_of() {
  asm volatile("bar.sync 1, %0;" ::"n"(warpgroups * warpgroup_size) : "memory");
}

/// A warpgroup hands registers back to the block's pool.
template <int registers>
QK_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers>
QK_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

/// One lane arrives at a barrier for its whole warp. A race checker does not follow that.
#if defined(QK_EVERY_LANE_ARRIVES)
inline constexpr int arrivals_per_warp = warp_size;
#else
inline constexpr int arrivals_per_warp = 1;
#endif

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

  /// `count` times at this barrier's twin in a block of the cluster. A branch in place of
  /// `arrives` would make ptxas doubt that what follows is uniform.
  QK_DEVICE void arrive_in(int block, int count, bool arrives = true) {
    asm volatile(
        "{ .reg .b32 twin; .reg .pred arrives; setp.ne.u32 arrives, %3, 0;\n"
        "mapa.shared::cluster.u32 twin, %0, %1;\n"
        "@arrives mbarrier.arrive.shared::cluster.b64 _, [twin], %2; }" ::"r"(address()),
        "r"(block), "r"(count), "r"(arrives ? 1 : 0)
        : "memory");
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

  /// For a whole warp, which counts as `arrivals_per_warp`.
  QK_DEVICE void arrive_as_warp(int expected_bytes = 0) {
    __syncwarp();
    if (is_elected()) {
      expected_bytes > 0 ? arrive_expecting(expected_bytes) : arrive();
    } else if constexpr (arrivals_per_warp > 1) {
      arrive();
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
  std::uint64_t state_;
};

/// The barriers of a ring of buffers in shared memory.
template <int slots>
struct Ring {
  Barrier filled[slots];
  Barrier emptied[slots];

  QK_DEVICE void initialize(int writers, int readers) {
    for (int slot = 0; slot < slots; ++slot) {
      filled[slot].initialize(writers);
      emptied[slot].initialize(readers * arrivals_per_warp);
    }
  }

  /// For a warp that stands for `readers`, and a slot that each of a cluster's `blocks` writes to.
  QK_DEVICE void release_to(int blocks, int slot, int readers = 1) {
    __syncwarp();
    if constexpr (arrivals_per_warp > 1) {
      for (int block = 0; block < blocks; ++block) emptied[slot].arrive_in(block, readers);
    } else {
      emptied[slot].arrive_in(lane_index(), readers, lane_index() < blocks);
    }
  }

  /// For a writer that counts its own turns, from 0.
  QK_DEVICE void wait_until_empty(unsigned turn) {
    emptied[turn % slots].wait(~(turn / slots) & 1U);
  }
};

/// One side's position in a Ring.
template <int slots>
class RingCursor {
 public:
  QK_DEVICE explicit RingCursor(Ring<slots>& ring) : ring_(ring) {}

  QK_DEVICE int slot() const { return slot_; }

  /// For a writer. Returns the slot.
  QK_DEVICE int wait_until_empty() const {
    ring_.emptied[slot_].wait(parity_ ^ 1U);
    return slot_;
  }

  /// For a writer: the barrier to arrive at once the slot is written. Moves to the next slot.
  QK_DEVICE Barrier& fill() { return ring_.filled[advance()]; }

  /// For a reader. Returns the slot.
  QK_DEVICE int wait_until_filled() const {
    ring_.filled[slot_].wait(parity_);
    return slot_;
  }

  /// For a reading warp, which counts as one reader. Moves to the next slot.
  QK_DEVICE void release() { ring_.emptied[advance()].arrive_as_warp(); }

  /// The same for a slot that each of a cluster's `blocks` writes to.
  QK_DEVICE void release_to(int blocks) { ring_.release_to(blocks, advance()); }

  QK_DEVICE RingCursor next() const {
    RingCursor cursor = *this;
    cursor.advance();
    return cursor;
  }

  /// For a reader that releases through a second cursor, which lags.
  QK_DEVICE void skip() { advance(); }

 private:
  QK_DEVICE int advance() {
    const int slot = slot_;
    slot_ = slot + 1 == slots ? 0 : slot + 1;
    parity_ ^= slot_ == 0 ? 1U : 0U;
    return slot;
  }

  Ring<slots>& ring_;
  int slot_ = 0;
  std::uint32_t parity_ = 0;
};

/// Makes warpgroups take the tensor cores in rotation, so that one's arithmetic runs under
/// another's products. Each must take as many turns as the others.
template <int warpgroups>
class Turns {
 public:
  QK_DEVICE explicit Turns(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == warpgroups - 1) pass();
  }

  QK_DEVICE void wait() const {
    if constexpr (warpgroups > 1) {
      asm volatile("bar.sync %0, %1;" ::"r"(first_id + warpgroup_), "n"(2 * warpgroup_size));
    }
  }

  QK_DEVICE void pass() const {
    if constexpr (warpgroups > 1) {
      const int next = warpgroup_ + 1 == warpgroups ? 0 : warpgroup_ + 1;
      asm volatile("bar.arrive %0, %1;" ::"r"(first_id + next), "n"(2 * warpgroup_size));
    }
  }

 private:
  static constexpr int first_id = 1;  // Barrier 0 is the whole block's.
  int warpgroup_;
};

}  // namespace quantkernels::hopper
