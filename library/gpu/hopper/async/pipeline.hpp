// Stages in shared memory, which producer warps fill and consumer warps empty in turn.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/hopper/async/barriers.hpp"

namespace quantkernels::gpu::hopper::inline async {

/// The warps of a block that have one job. A kernel dispatches on these, and its pipelines count
/// their arrivals from them. A role that a kernel lacks has no warps.
template <int first_warp, int warp_count, int arrivals_each = arrivals_per_warp>
struct Role {
  static constexpr int first = first_warp;
  static constexpr int warps = warp_count;
  static constexpr int arrivals = warps * arrivals_each;

  /// The same warps, where that many lanes of each arrive by themselves.
  template <int lanes>
  using ByLane = Role<first, warps, lanes>;
};

template <class... Roles>
struct Together {
  static constexpr int arrivals = (Roles::arrivals + ...);
};

template <int stages>
struct StageBarriers {
  Barrier full[stages];
  Barrier empty[stages];
};

/// The stages' contents lie apart, since tiles align to 1,024 bytes.
template <int stages, class Producers, class Consumers>
struct Pipeline : StageBarriers<stages> {
  /// With multicast, a stage is empty once the consumers of all `blocks` have released it.
  QK_DEVICE void initialize_stage(int stage, int blocks) {
    this->full[stage].initialize(Producers::arrivals);
    this->empty[stage].initialize(blocks * Consumers::arrivals);
  }

  QK_DEVICE void initialize() {
    for (int stage = 0; stage < stages; ++stage) initialize_stage(stage, 1);
  }
};

/// How many of a pipeline's stages are in use, where only the host knows that.
struct UsedStages {
  int value;
};

/// A producer's or a consumer's position in a pipeline.
template <int stages, class Used = std::integral_constant<int, stages>>
class Cursor {
 public:
  /// After that many uses of the pipeline.
  QK_DEVICE explicit Cursor(StageBarriers<stages>& pipeline, unsigned uses = 0)
      : pipeline_(pipeline), stage_(static_cast<int>(uses % stages)), phase_(uses / stages & 1U) {}

  QK_DEVICE Cursor(StageBarriers<stages>& pipeline, UsedStages used)
      : pipeline_(pipeline), stage_(0), phase_(0), used_(used) {}

  QK_DEVICE int stage() const { return stage_; }

  /// For a producer. Returns the stage.
  QK_DEVICE int wait_until_empty() const {
    pipeline_.empty[stage_].wait(phase_ ^ 1U);
    return stage_;
  }

  /// For a producer: the barrier to arrive at once the stage is written. Moves to the next stage.
  QK_DEVICE Barrier& fill() { return pipeline_.full[advance()]; }

  /// For a consumer. Returns the stage.
  QK_DEVICE int wait_until_full() const {
    pipeline_.full[stage_].wait(phase_);
    return stage_;
  }

  /// For a consumer's whole warp. Moves to the next stage.
  QK_DEVICE void release() { pipeline_.empty[advance()].arrive_as_warp(); }

  /// The same for a warp of which one thread is left.
  QK_DEVICE void release_alone() { pipeline_.empty[advance()].arrive(); }

  /// The same for a stage that each of `writers` multicasts to.
  QK_DEVICE void release_to(Peers writers) { pipeline_.empty[advance()].arrive_as_warp(writers); }

  QK_DEVICE Cursor next() const {
    Cursor cursor = *this;
    cursor.advance();
    return cursor;
  }

  /// For a stage that another cursor or another warp fills or releases.
  QK_DEVICE void skip() { advance(); }

 private:
  QK_DEVICE int advance() {
    const int stage = stage_;
    stage_ = stage + 1 == used_.value ? 0 : stage + 1;
    phase_ ^= stage_ == 0 ? 1U : 0U;
    return stage;
  }

  StageBarriers<stages>& pipeline_;
  int stage_;
  std::uint32_t phase_;
  [[no_unique_address]] Used used_;
};

/// How the scheduler's warp tells the others what to do. A work whose `length()` is 0 is the last.
template <class Work, int stages, class Producers, class Consumers>
struct WorkQueue {
  Work works[stages];
  Pipeline<stages, Producers, Consumers> pipeline;

  /// For a consumer's whole warp: `visit(work, length)`.
  template <class Visit>
  QK_DEVICE void for_each(Visit visit) {
    Cursor cursor(pipeline);
#pragma unroll 1
    while (true) {
      const Work& work = works[cursor.wait_until_full()];
      const int length = uniform(work.length());
      if (length == 0) return;
      visit(work, length);
      cursor.release();
    }
  }
};

}  // namespace quantkernels::gpu::hopper::inline async
