// The threads that share a quantisation group: some lanes of a wave, or a whole block.
#pragma once

#include <bit>
#include <cstdint>

#include "base/integers.hpp"
#include "formats/group_scales.hpp"
#include "gpu/arch/maximum.hpp"

namespace quantkernels::gpu::portable::groupwise {

template <class Target>
struct Teams {
  int size;  ///< A power of two up to the wave size, or the block's threads
  int shift;
  int per_block;

  /// Teams of at least `wanted` threads, in blocks of `usual_threads` if they fit a wave.
  Teams(int wanted, int usual_threads)
      : size(wanted > Target::wave_size
                 ? round_up(wanted, Target::wave_size)
                 : static_cast<int>(std::bit_ceil(static_cast<unsigned>(wanted)))),
        shift(static_cast<int>(std::bit_width(size - 1U))),
        per_block(size > Target::wave_size ? 1 : usual_threads / size) {}

  int block_threads() const { return size * per_block; }
  /// This thread's team within the block, and its place within the team.
  QK_DEVICE int team() const { return thread_index() >> shift; }
  QK_DEVICE int member() const { return thread_index() - (team() << shift); }

  /// The whole block calls it. Unless `is_asymmetric`, only the result's amax is right.
  QK_DEVICE Extent joined(const Extent& own, bool is_asymmetric) const {
    if (is_asymmetric) return {largest(own.above), largest(own.below)};
    return {largest(own.amax()), 0};
  }

 private:
  QK_DEVICE std::uint32_t largest(std::uint32_t value) const {
    if (size <= Target::wave_size) return largest_in_lanes<Target::wave_size>(value, size);
    value = largest_in_block<Target::wave_size>(value, size);
    block_barrier();  // The next call reuses its shared memory.
    return value;
  }
};

}  // namespace quantkernels::gpu::portable::groupwise
