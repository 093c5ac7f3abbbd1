// Rings of buffers in shared memory, which some warps fill and others empty.
#pragma once

#include <cstdint>

#include "gpu/hopper/async/barriers.hpp"

namespace quantkernels::gpu::hopper::inline async {

/// The barriers of a ring of buffers in shared memory.
template <int slots>
struct Ring {
  Barrier filled[slots];
  Barrier emptied[slots];

  QK_DEVICE void initialize(int arrivals_to_fill, int arrivals_to_empty) {
    for (int slot = 0; slot < slots; ++slot) {
      filled[slot].initialize(arrivals_to_fill);
      emptied[slot].initialize(arrivals_to_empty);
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
};

/// One side's position in a Ring.
template <int slots>
class RingCursor {
 public:
  /// After that many turns.
  QK_DEVICE explicit RingCursor(Ring<slots>& ring, unsigned turns = 0)
      : ring_(ring), slot_(static_cast<int>(turns % slots)), parity_(turns / slots & 1U) {}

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
  int slot_;
  std::uint32_t parity_;
};

/// How one warp tells the others what to do. A work whose `length()` is 0 is the last.
template <class Work, int slots>
struct WorkQueue {
  Work works[slots];
  Ring<slots> ring;

  /// For a reading warp: `visit(work, length)`.
  template <class Visit>
  QK_DEVICE void for_each(Visit visit) {
    RingCursor cursor(ring);
#pragma unroll 1
    while (true) {
      const Work& work = works[cursor.wait_until_filled()];
      const int length = uniform(work.length());
      if (length == 0) return;
      visit(work, length);
      cursor.release();
    }
  }
};

}  // namespace quantkernels::gpu::hopper::inline async
