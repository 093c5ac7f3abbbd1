// Adjacent lanes hold one head's row, eight columns each, in fp32.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/integers.hpp"
#include "formats/scales.hpp"
#include "gpu/arch/convert.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/arch/memory.hpp"
#include "numerics/hadamard.hpp"

namespace quantkernels::gpu::portable::heads {

inline constexpr int run_columns = 8;

template <int count = run_columns>
struct Run {
  float at[count];
};

/// How a block's threads share rows.
struct RowLanes {
  RowLanes() = default;
  explicit RowLanes(int size)
      : shift(
            std::bit_width(static_cast<unsigned>(std::max(size - 1, run_columns)) / run_columns)) {}

  QK_HOST_DEVICE int lanes() const { return 1 << shift; }
  QK_DEVICE int row() const { return thread_index() >> shift; }
  QK_DEVICE int column() const { return (thread_index() & (lanes() - 1)) * run_columns; }

  int shift;  ///< At least 1, so that a block of rows fills a wave.
};

/// Elements as they lie in memory. Nothing waits for them until they are widened.
template <class T, int count = run_columns>
struct StoredRun {
  using Whole = Words<count / per_word<T>>;
  struct Elements {
    T at[count];
  };

  QK_DEVICE static StoredRun of(Run<count> run, float multiplier) {
    QK_UNROLL for (float& value : run.at) value *= multiplier;
    StoredRun stored;
    QK_UNROLL for (int at = 0; at < count; at += per_word<T>) {
      stored.words.at[at / per_word<T>] = pack<T>(run.at + at);
    }
    return stored;
  }

  /// For a run that is whole and aligned.
  QK_DEVICE static StoredRun read(const T* from) { return {*reinterpret_cast<const Whole*>(from)}; }

  /// Reads the elements from `begin` to `end`, and takes the others as 0.
  QK_DEVICE static StoredRun read(const T* from, int begin, int end) {
    if (begin <= 0 && end >= count && is_aligned(from, alignof(Whole))) return read(from);
    Elements elements;
    QK_UNROLL for (int at = 0; at < count; ++at) {
      elements.at[at] = at >= begin && at < end ? from[at] : T{};
    }
    return {detail::bit_cast<Whole>(elements)};
  }

  QK_DEVICE Run<count> widened() const {
    Run<count> run;
    QK_UNROLL for (int at = 0; at < count; at += per_word<T>) {
      unpack<T>(words.at[at / per_word<T>], run.at + at);
    }
    return run;
  }

  Whole words;
};

template <int count = run_columns, class T>
QK_DEVICE Run<count> load_run(const T* from, int begin, int end) {
  return StoredRun<T, count>::read(from, begin, end).widened();
}

/// Writes the elements before `end`.
template <class T>
QK_DEVICE void store_run(T* to, const Run<>& run, int end, float multiplier = 1) {
  using Whole = typename StoredRun<T>::Whole;
  const Whole words = StoredRun<T>::of(run, multiplier).words;
  if (end >= run_columns && is_aligned(to, alignof(Whole))) {
    store_words(to, words);
    return;
  }
  const auto elements = detail::bit_cast<typename StoredRun<T>::Elements>(words);
  QK_UNROLL for (int at = 0; at < run_columns; ++at) {
    if (at < end) to[at] = elements.at[at];
  }
}

QK_DEVICE void subtract(Run<>& run, const Run<>& other) {
  QK_UNROLL for (int at = 0; at < run_columns; ++at) run.at[at] -= other.at[at];
}

QK_DEVICE MagnitudeBits amax_of(const Run<>& run) {
  MagnitudeBits amax = 0;
  QK_UNROLL for (const float value : run.at) amax = larger(amax, magnitude_of(value));
  return amax;
}

template <int distance>
QK_DEVICE void add_and_subtract(Run<>& run) {
  QK_UNROLL for (int pair = 0; pair < run_columns / 2; ++pair) {
    const int low = pair / distance * 2 * distance + pair % distance;
    const float high = run.at[low + distance];
    run.at[low + distance] = run.at[low] - high;
    run.at[low] += high;
  }
}

/// The runs have the same columns of different rows. The whole wave calls it.
template <int count>
QK_DEVICE void rotate(Run<>* runs, const Hadamard& hadamard, int column) {
  if (!hadamard.rotates()) return;
  const auto each = [&](const auto& step) {
    QK_UNROLL for (int index = 0; index < count; ++index) step(runs[index]);
  };
  QK_UNROLL for (int at = 0; at < run_columns; ++at) {
    const float factor = hadamard.factor(column + at);
    each([&](Run<>& run) { run.at[at] *= factor; });
  }
  each([](Run<>& run) { add_and_subtract<1>(run); });
  if (hadamard.order > 2) each([](Run<>& run) { add_and_subtract<2>(run); });
  if (hadamard.order > 4) each([](Run<>& run) { add_and_subtract<4>(run); });
#pragma unroll 1
  for (int distance = run_columns; distance < hadamard.order; distance *= 2) {
    const float sign = (column & distance) != 0 ? -1.0F : 1.0F;
    each([&](Run<>& run) {
      QK_UNROLL for (float& value : run.at) {
        value = __builtin_fmaf(value, sign, shuffle_xor(value, distance / run_columns));
      }
    });
  }
}

}  // namespace quantkernels::gpu::portable::heads
