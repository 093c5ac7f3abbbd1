// Finds where a Stream-K share begins, from lengths that only the device knows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/arch/thread.hpp"
#include "planning/stream_k.hpp"

namespace quantkernels::gpu::inline common {

struct WaveScan {
  std::int64_t before;  ///< The sum over the lower lanes.
  std::int64_t total;
};

template <int wave_size>
QK_DEVICE WaveScan scan_wave(std::int64_t value) {
  WaveScan sums{0, value};
  QK_UNROLL for (int mask = 1; mask < wave_size; mask *= 2) {
    const auto low = shuffle_xor(static_cast<std::uint32_t>(sums.total), mask);
    const auto high = shuffle_xor(static_cast<std::uint32_t>(sums.total >> 32), mask);
    const std::int64_t other = std::int64_t{high} << 32 | low;
    if ((thread_index() % wave_size & mask) != 0) sums.before += other;
    sums.total += other;
  }
  return sums;
}

/// For a whole wave, in which each lane sums a range of sequences.
template <int wave_size, class PassesOf>
QK_DEVICE StreamKShare find_share(int own, int shares, int least_size, int sequences,
                                  PassesOf passes_of) {
  const int lane = thread_index() % wave_size;
  std::int64_t share_size = 0;
  std::int64_t left = 0;  // The steps from the start of `sequence` to that of the share
  int sequence = 0;
  int range = sequences;
#pragma unroll 1
  do {
    const int end = std::min(sequence + range, sequences);
    range = ceil_div(range, wave_size);
    const int first = sequence + lane * range;
    std::int64_t size = 0;
#pragma unroll 1
    for (int index = first; index < std::min(first + range, end); ++index) {
      size += passes_of(index).size();
    }
    const auto [before, total] = scan_wave<wave_size>(size);
    if (share_size == 0) {
      share_size = std::max<std::int64_t>((total + shares - 1) / shares, least_size);
      left = own * share_size;
    }
    // One scan gives both the size of the ranges that end before the share, and their number.
    constexpr int most_lanes = 128;
    const std::int64_t passed =
        scan_wave<wave_size>(before + size <= left ? size * most_lanes + 1 : 0).total;
    left -= passed / most_lanes;
    sequence = std::min(sequence + static_cast<int>(passed % most_lanes) * range, sequences);
  } while (range > 1);
  return {share_size, sequence, left};
}

}  // namespace quantkernels::gpu::inline common
