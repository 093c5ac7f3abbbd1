// Finding a thread's part of a span. Every thread does this for a few dozen values, so spans are
// numbered in 32 bits, which takes a third of the instructions that a Tiling does.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gpu/quantize_vectors.hpp"
#include "problem/quantize_passes.hpp"

namespace quantkernels::gpu {

inline constexpr int max_spans = 1 << 30;

/// A Tiling whose tiles have one row of adjacent elements and one scale.
struct SpanGrid {
  struct OuterAxis {
    DivisorOf<int> size;
    DivisorOf<int> block;
    Offsets strides;
  };

  explicit SpanGrid(const Tiling& tiling)
      : count(static_cast<int>(tiling.count)),
        extent(tiling.columns.extent),
        per_row(narrowed(tiling.columns.tiles.value())),
        per_block(narrowed(tiling.columns.tiles_per_block.value())),
        row_size(tiling.columns.size),
        block_size(tiling.columns.block),
        scale_stride(tiling.columns.strides.scale) {
    const Cut& rows = tiling.rows;
    if (rows.size > 1)
      outer[outer_rank++] = {narrowed(rows.size), narrowed(rows.block), rows.strides};
    for (int axis = 0; axis < tiling.batch_rank; ++axis) {
      const Tiling::BatchAxis& of = tiling.batch[axis];
      outer[outer_rank++] = {narrowed(of.size.value()), narrowed(of.block.value()), of.strides};
    }
  }

  QK_DEVICE Tile span(int index) const {
    // Unsigned numbers widen for free.
    const auto wide = [](int number) -> std::int64_t { return static_cast<unsigned>(number); };
    auto [row, in_row] = per_row.divide(index);
    const auto [block, part] = per_block.divide(in_row);
    const std::int64_t in_block = wide(part) * wide(extent);
    const std::int64_t first = wide(block) * block_size + in_block;
    const std::int64_t left = std::min(block_size - in_block, row_size - first);
    Offsets origin{first, first, first, wide(block) * scale_stride};
#pragma unroll 1
    for (int axis = 0; axis < outer_rank; ++axis) {
      const auto [beyond, place] = outer[axis].size.divide(row);
      origin.advance(outer[axis].strides, wide(place),
                     wide(outer[axis].block.divide(place).quotient));
      row = beyond;
    }
    return {1, left < extent ? static_cast<int>(left) : extent, origin};
  }

  int count;
  int extent;
  DivisorOf<int> per_row;
  DivisorOf<int> per_block;
  std::int64_t row_size;
  std::int64_t block_size;
  std::int64_t scale_stride;
  int outer_rank = 0;
  std::array<OuterAxis, BlockLayout::max_batch_rank + 1> outer{};

 private:
  static DivisorOf<int> narrowed(std::int64_t value) {
    return DivisorOf<int>(static_cast<int>(value));
  }
};

struct SpanParameters {
  std::int64_t first_block = 0;
  int threads;
  int group_threads;  ///< A power of two up to the wave size, or `threads`.
  int group_shift;    ///< A thread's group is its index shifted by this.
  int groups;
  bool follows_own_kernel = false;  ///< See `quant_max_spans`.
  RealSource source;
  CastOptions cast;
  void* codes;
  Scaling scaling;
  SpanGrid grid;

  QK_DEVICE bool only_measures() const { return scaling.step == ScaleStep::measure; }
};

/// A thread's share of its group's span: `count` vectors, one group's width apart.
template <class Input, int count>
struct SpanShare {
  using Vector = RealVector<Input>;

  QK_DEVICE explicit SpanShare(const SpanParameters& parameters)
      : step(parameters.group_threads * Vector::size) {
    const int group = thread_index() >> parameters.group_shift;
    const int lane = thread_index() - group * parameters.group_threads;
    const SpanGrid& grid = parameters.grid;
    int index =
        (static_cast<int>(parameters.first_block) + block_index()) * parameters.groups + group;
    const bool exists = index < grid.count;
    // Measuring backward leaves the start in the cache for the pass that follows.
    if (parameters.only_measures()) index = grid.count - 1 - index;
    const Tile tile = grid.span(exists ? index : 0);
    const int first = lane * Vector::size;
    origin = {tile.origin.real + first, tile.origin.up + first, tile.origin.code + first,
              tile.origin.scale};
    left = exists ? tile.columns - first : 0;
    is_leader = exists && lane == 0;
  }

  QK_DEVICE void load(const void* tensor, std::int64_t offset, Vector (&vectors)[count]) const {
    const Input* const first = static_cast<const Input*>(tensor) + offset;
    QK_UNROLL
    for (int index = 0; index < count; ++index) {
      vectors[index] = Vector::load_if(has(index), first + index * step);
    }
  }

  QK_DEVICE bool has(int vector) const { return vector * step < left; }

  /// `values[vector][index]` gives each of the thread's values.
  template <class Output, class Values>
  QK_DEVICE void store(const SpanParameters& parameters, const Values& values,
                       float multiplier) const {
    std::uint8_t* const first = static_cast<std::uint8_t*>(parameters.codes) + origin.code;
    QK_UNROLL
    for (int vector = 0; vector < count; ++vector) {
      if (!has(vector)) return;
      store_words(first + vector * step,
                  encode<Output, Vector::size>(parameters.cast, [&](int index) {
                    return values[vector][index] * multiplier;
                  }));
    }
  }

  int step;
  int left = 0;  ///< Elements from this thread's first to the span's end.
  bool is_leader = false;
  Offsets origin;
};

}  // namespace quantkernels::gpu
