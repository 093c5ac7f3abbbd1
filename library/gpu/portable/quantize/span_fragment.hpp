// A thread's part of a span.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/portable/quantize/span_grid.hpp"
#include "gpu/portable/quantize/vectors.hpp"

namespace quantkernels::gpu::portable::quantize {

struct SpanParameters {
  std::int64_t first_block = 0;
  int threads;
  int group_threads;  ///< A power of two up to the wave size, or `threads`.
  int group_shift;    ///< A thread's group is its index shifted by this.
  int groups;
  /// A lane takes its vectors in adjacent pairs, so that a small group asks for whole cache lines.
  bool takes_pairs;
  RealSource source;
  CastOptions cast;
  void* codes;
  Scaling scaling;
  SpanGrid grid;

  QK_DEVICE bool only_measures() const { return scaling.step == ScaleStep::measure; }
};

/// A thread's fragment of its group's span: `count` aligned vectors, one group's width apart, and
/// some of the unaligned ("loose") elements at the span's two ends.
template <class Config, Task task>
class SpanFragment {
 public:
  using Input = typename Config::Input;
  using Output = typename Config::Output;
  using Vector = RealVector<Input>;
  static constexpr int count = Config::elements / Vector::size;

  QK_DEVICE explicit SpanFragment(const SpanParameters& parameters) : parameters_(parameters) {
    const int group = thread_index() >> parameters.group_shift;
    lane_ = thread_index() - group * parameters.group_threads;
    const SpanGrid& grid = parameters.grid;
    int index =
        (static_cast<int>(parameters.first_block) + block_index()) * parameters.groups + group;
    const bool exists = index < grid.count;
    // Measuring backward leaves the start in the cache for the pass that follows.
    if (parameters.only_measures()) index = grid.count - 1 - index;
    const Tile tile = grid.span<task != Task::quant_max>(exists ? index : 0);
    const int size = exists ? tile.columns : 0;
    if constexpr (task != Task::gated) {
      const auto address = reinterpret_cast<std::uintptr_t>(parameters.codes) + tile.origin.code;
      head_ = std::min(size, static_cast<int>(-address % Vector::size));
      loose_ = head_ + (size - head_) % Vector::size;
    }
    const int skipped = lane_ * (takes_pairs() ? 2 : 1) * Vector::size;
    const int first = head_ + skipped;
    origin_ = {tile.origin.real + first, tile.origin.up + first, tile.origin.code + first,
               tile.origin.scale};
    left_ = size - loose_ - skipped;
    is_leader_ = exists && lane_ == 0;
  }

  QK_DEVICE void pdl_wait_and_release() const {
    const bool has_up = task == Task::gated && parameters_.source.has_up;
    constexpr int thread_bytes = Config::elements * sizeof(Input);
    gpu::pdl_wait_and_release(parameters_.threads * thread_bytes * (has_up ? 2 : 1), [&] {
#pragma unroll 1
      for (int vector = 0; has(vector); ++vector) {
        prefetch_to_l2(input() + place_of(vector));
        if (has_up) prefetch_to_l2(up() + place_of(vector));
      }
    });
  }

  QK_DEVICE bool has(int vector) const { return place_of(vector) < left_; }

  QK_DEVICE const Input* input() const {
    return static_cast<const Input*>(parameters_.source.input) + origin_.real;
  }
  QK_DEVICE const Input* up() const {
    return static_cast<const Input*>(parameters_.source.up) + origin_.up;
  }

  QK_DEVICE void load(const Input* first, Vector (&vectors)[count]) const {
    const auto load_all = [&](const auto& load_words) {
      QK_UNROLL
      for (int index = 0; index < count; ++index) {
        vectors[index] = {has(index) ? load_words(first + place_of(index)) : Words<4>{}};
      }
    };
    if (takes_pairs()) {
      load_all([](const Input* from) { return load_briefly_cached(from); });
    } else {
      load_all([](const Input* from) { return load_once(from); });
    }
  }

  /// Over the input's vectors and the loose elements.
  QK_DEVICE MagnitudeBits largest(const Vector (&vectors)[count]) const {
    MagnitudeBits amax = 0;
    for_each_loose([&](int place) { amax = larger(amax, magnitude_of(widen(input()[place]))); });
    return larger(amax, largest_magnitudes(vectors).largest());
  }

  /// The span's multiplier. `largest()` gives the thread's own maximum, if that is needed.
  template <class Largest>
  QK_DEVICE float settle(const Largest& largest) const {
    constexpr int wave_size = Config::Target::wave_size;
    const Scaling& scaling = parameters_.scaling;
    MagnitudeBits amax = 0;
    if (scaling.needs_amax()) {
      amax = largest();
      amax = parameters_.group_threads > wave_size
                 ? largest_in_block<wave_size>(amax, parameters_.threads)
                 : largest_in_lanes<wave_size>(amax, parameters_.group_threads);
    }
    return scaling.settle<GlobalAtomics>(origin_.scale, amax, is_leader_);
  }

  /// `values[vector][index]` gives each value of the thread's vectors.
  template <class Values>
  QK_DEVICE void store(const Values& values, float multiplier) const {
    std::uint8_t* const first = static_cast<std::uint8_t*>(parameters_.codes) + origin_.code;
    Words<Vector::size / 4> codes[count];
    QK_UNROLL
    for (int vector = 0; vector < count; ++vector) {
      if (!has(vector)) break;
      codes[vector] = encode<Output, Vector::size>(
          parameters_.cast, [&](int index) { return values[vector][index] * multiplier; });
      if (!takes_pairs()) {
        store_words(first + place_of(vector), codes[vector]);
      } else if (vector % 2 == 1) {
        store_words(first + place_of(vector - 1),
                    joined(codes[vector - vector % 2], codes[vector]));
      }
    }
    for_each_loose([&](int place) {
      const float product = widen(input()[place]) * multiplier;
      const auto word = encode<Output, 4>(parameters_.cast, [&](int) { return product; });
      first[place] = static_cast<std::uint8_t>(word.at[0]);
    });
  }

 private:
  QK_DEVICE bool takes_pairs() const { return task == Task::gated && parameters_.takes_pairs; }

  /// Places count from the thread's first vector.
  QK_DEVICE int place_of(int vector) const {
    const int width = parameters_.group_threads * Vector::size;
    return vector / 2 * 2 * width + vector % 2 * (takes_pairs() ? Vector::size : width);
  }

  template <class Visit>
  QK_DEVICE void for_each_loose(const Visit& visit) const {
#pragma unroll 1
    for (int index = lane_; task != Task::gated && index < loose_;
         index += parameters_.group_threads) {
      visit(index - head_ + (index < head_ ? -lane_ * Vector::size : left_));
    }
  }

  const SpanParameters& parameters_;
  Offsets origin_;
  int lane_;
  int left_;       ///< Elements from this thread's first vector to the end of the span's last.
  int head_ = 0;   ///< Elements before the span's first vector.
  int loose_ = 0;  ///< Those, and the ones after its last.
  bool is_leader_;
};

}  // namespace quantkernels::gpu::portable::quantize
