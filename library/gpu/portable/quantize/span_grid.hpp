// Finds a span. Every thread does this for only a few dozen values, so spans are numbered in 32
// bits, which takes a third of the instructions that a Tiling does.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "gpu/portable/quantize/launch.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int max_spans = 1 << 30;

/// Refuses what a SpanGrid cannot number, if blocks are cut into spans of at least `columns`.
inline Refusal check_span_grid(const Quantization& problem, int columns) {
  const BlockLayout& layout = problem.layout();
  if (problem.output_count > 1) return refuse("this instance writes no transposed copy");
  if (layout.is_varlen() &&
      (layout.sequences.packing != Packing::blocks || layout.rows.block != 1)) {
    return refuse("this instance takes a varlen batch only with scales for each token");
  }
  std::int64_t rows = layout.is_varlen() ? layout.rows.blocks : layout.rows.size;
  for (int axis = 0; axis < layout.batch_rank; ++axis) rows *= layout.batch[axis].size;
  const std::int64_t per_row = layout.columns.size / columns + layout.columns.blocks;
  if (rows * per_row > max_spans || layout.sequences.count > max_spans) {
    return refuse("this instance takes up to about {} blocks", max_spans / 2);
  }
  return {};
}

/// A varlen axis with a row of scales for each token. It finds what VarlenRows would.
struct VarlenTokens {
  Sequences sequences;
  std::int64_t size;
  DivisorOf<int> scale_rows;
  Offsets strides;

  QK_HOST_DEVICE bool exists() const { return sequences.packing != Packing::none; }

  /// The token that a row of scales belongs to, or -1.
  QK_DEVICE std::int64_t token_of(int scale_row) const {
    int low = -1;
#pragma unroll 1
    for (auto high = static_cast<int>(sequences.count); high - low > 1;) {
      const int middle = (low + high) >> 1U;
      if (rows_into(middle, scale_row) >= 0) {
        low = middle;
      } else {
        high = middle;
      }
    }
    if (low < 0) return -1;
    const std::int64_t token = start_of(low) + rows_into(low, scale_row);
    return token < sequences.starts[low + 1] && token < size ? token : -1;
  }

 private:
  QK_DEVICE int start_of(int sequence) const { return std::max(sequences.starts[sequence], 0); }

  QK_DEVICE std::int64_t rows_into(int sequence, int scale_row) const {
    const bool is_given = sequences.first_blocks != nullptr;
    return std::int64_t{scale_row - (is_given ? 0 : sequence)} -
           (is_given ? sequences.first_blocks[sequence] : start_of(sequence));
  }
};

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
        scale_stride(tiling.columns.strides.scale),
        varlen{.sequences = tiling.varlen.sequences,
               .size = tiling.rows.size,
               .scale_rows = narrowed(tiling.rows.tiles.value()),
               .strides = tiling.rows.strides} {
    const AxisTiling& rows = tiling.rows;
    if (rows.size > 1 && !varlen.exists())
      outer[outer_rank++] = {narrowed(rows.size), narrowed(rows.block), rows.strides};
    for (int axis = 0; axis < tiling.batch_rank; ++axis) {
      const Tiling::BatchAxis& of = tiling.batch[axis];
      outer[outer_rank++] = {narrowed(of.size.value()), narrowed(of.block.value()), of.strides};
    }
  }

  /// May come before `pdl_wait_and_release`, as `tile_of_block` may.
  template <bool may_be_varlen>
  QK_DEVICE Tile span(int index) const {
    auto [row, in_row] = per_row.divide(index);
    const auto [block, part] = per_block.divide(in_row);
    const std::int64_t in_block = wide(part) * wide(extent);
    const std::int64_t first = wide(block) * block_size + in_block;
    std::int64_t left = std::min(block_size - in_block, row_size - first);
    Offsets origin{first, first, first, wide(block) * scale_stride};
    if (may_be_varlen && varlen.exists()) {
      wait_for_previous_kernel();
      const auto [beyond, scale_row] = varlen.scale_rows.divide(row);
      const std::int64_t token = varlen.token_of(scale_row);
      if (token < 0) left = 0;
      origin.advance(varlen.strides, token < 0 ? 0 : token, wide(scale_row));
      row = beyond;
    }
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
  VarlenTokens varlen;
  int outer_rank = 0;
  std::array<OuterAxis, BlockLayout::max_batch_rank + 1> outer{};

 private:
  static DivisorOf<int> narrowed(std::int64_t value) {
    return DivisorOf<int>(static_cast<int>(value));
  }
};

}  // namespace quantkernels::gpu::portable::quantize
