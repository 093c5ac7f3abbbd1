// Tiles a BlockLayout. Along each axis, a tile holds whole blocks or lies within one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "problem/quantize_layout.hpp"

namespace quantkernels::inline planning {

/// The most rows and columns that a tile may have.
struct TileShape {
  int rows;
  int columns;
};

/// Whether each block lies in one tile, so that one read can both measure and cast it.
inline bool holds_whole_blocks(TileShape shape, const BlockLayout& layout) {
  return layout.rows.block <= shape.rows && layout.columns.block <= shape.columns &&
         layout.sequences.packing != Packing::sequences &&
         layout.all_batch_axes([](const BlockedAxis& axis) { return axis.block == 1; });
}

/// A tile's range along one axis.
struct TileRange {
  std::int64_t first;
  int count;
  std::int64_t first_block;
};

struct AxisTiling {
  AxisTiling() = default;
  AxisTiling(const BlockedAxis& axis, int most, Packing packing = Packing::none)
      : size(axis.size), block(axis.block), strides(axis.strides) {
    block_in_tile = static_cast<int>(std::min<std::int64_t>(block, most));
    if (packing == Packing::none) {
      blocks_per_tile = static_cast<int>(std::min<std::int64_t>(most / block_in_tile, axis.blocks));
    }
    extent = blocks_per_tile * block_in_tile;
    tiles_per_block = Divisor(ceil_div(std::min(block, size), extent));
    if (packing != Packing::none) {
      tiles = Divisor(axis.blocks * tiles_per_block.value());
    } else if (block <= most) {
      tiles = Divisor(ceil_div(size, extent));
    } else {
      tiles = Divisor(size / block * tiles_per_block.value() + ceil_div(size % block, extent));
    }
  }

  QK_HOST_DEVICE TileRange range(std::int64_t tile) const {
    const auto [group, part] = tiles_per_block.divide(tile);
    const std::int64_t first_block = group * blocks_per_tile;
    const std::int64_t start = first_block * block;
    return within(start, std::min(start + blocks_per_tile * block, size), part, first_block);
  }

  /// One part of the elements from `start` to `end`; empty if there are too few.
  QK_HOST_DEVICE TileRange within(std::int64_t start, std::int64_t end, std::int64_t part,
                                  std::int64_t first_block) const {
    const std::int64_t first = start + part * extent;
    const std::int64_t left = end - first;
    return {first, left > extent ? extent : left > 0 ? static_cast<int>(left) : 0, first_block};
  }

  std::int64_t size = 1;
  std::int64_t block = 1;
  Offsets strides;
  int block_in_tile = 1;
  int blocks_per_tile = 1;
  int extent = 1;
  Divisor tiles_per_block;
  Divisor tiles;
};

/// Finds a varlen axis's tiles. Whatever the arrays hold, they stay inside the tensors.
struct VarlenRows {
  Sequences sequences;
  Divisor step;  ///< The block, or for whole sequences the tile's extent.

  /// Every row of scales has its tiles, which are empty where no sequence uses it.
  QK_HOST_DEVICE TileRange range(const AxisTiling& rows, std::int64_t tile) const {
    const bool has_blocks = sequences.packing == Packing::blocks;
    const auto [place, part] =
        has_blocks ? rows.tiles_per_block.divide(tile) : Divisor::Result{tile, 0};
    const std::int64_t sequence = sequence_at(place);
    if (sequence < 0) return {0, 0, has_blocks ? place : 0};
    const std::int64_t steps = place - first_place(sequence);
    const std::int64_t end = std::min<std::int64_t>(sequences.starts[sequence + 1], rows.size);
    const std::int64_t length = end - start_of(sequence);
    if (steps < 0 || steps > step.divide(std::max<std::int64_t>(length, 0)).quotient) {
      return {0, 0, has_blocks ? place : sequence};
    }
    const std::int64_t start = start_of(sequence) + steps * step.value();
    return rows.within(start, std::min(start + step.value(), end), part,
                       has_blocks ? place : sequence);
  }

 private:
  QK_HOST_DEVICE std::int64_t start_of(std::int64_t sequence) const {
    return sequences.starts[sequence] > 0 ? sequences.starts[sequence] : 0;
  }

  QK_HOST_DEVICE std::int64_t first_place(std::int64_t sequence) const {
    if (sequences.first_blocks != nullptr) return sequences.first_blocks[sequence];
    return step.divide(start_of(sequence)).quotient + sequence;
  }

  /// The last sequence that begins at or before a place, or -1.
  QK_HOST_DEVICE std::int64_t sequence_at(std::int64_t place) const {
    std::int64_t low = -1;
    for (std::int64_t high = sequences.count; high - low > 1;) {
      const std::int64_t middle = (low + high) >> 1U;
      if (first_place(middle) <= place) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

struct Tile {
  int rows;  ///< 0 for a varlen batch's unused scales.
  int columns;
  Offsets origin;
};

/// For a layout that has elements. Tiles are numbered along the columns first.
struct Tiling {
  struct BatchAxis {
    Divisor size;
    Divisor block;
    Offsets strides;
  };

  Tiling() = default;
  Tiling(const BlockLayout& layout, TileShape shape)
      : rows(layout.rows, shape.rows, layout.sequences.packing),
        columns(layout.columns, shape.columns),
        batch_rank(layout.batch_rank) {
    varlen.sequences = layout.sequences;
    if (layout.sequences.packing == Packing::blocks) varlen.step = Divisor(rows.block);
    if (layout.sequences.packing == Packing::sequences) {
      varlen.step = Divisor(rows.extent);
      rows.tiles = Divisor(rows.size / rows.extent + layout.sequences.count);
    }
    count = rows.tiles.value() * columns.tiles.value();
    for (int axis = 0; axis < batch_rank; ++axis) {
      const BlockedAxis& of = layout.batch[axis];
      batch[axis] = {Divisor(of.size), Divisor(of.block), of.strides};
      count *= of.size;
    }
  }

  /// A tile's blocks are numbered row by row, as if the tile were full.
  QK_HOST_DEVICE int blocks_per_tile() const {
    return rows.blocks_per_tile * columns.blocks_per_tile;
  }

  QK_HOST_DEVICE std::int64_t first_column(std::int64_t index) const {
    return columns.range(columns.tiles.divide(index).remainder).first;
  }

  /// A kernel that refuses varlen batches says so, and saves their code.
  template <bool may_be_varlen = true>
  QK_HOST_DEVICE Tile tile(std::int64_t index) const {
    const auto [strip, column_tile] = columns.tiles.divide(index);
    const TileRange across = columns.range(column_tile);
    Offsets origin;
    origin.advance(columns.strides, across.first, across.first_block);
    const bool is_varlen = may_be_varlen && varlen.sequences.packing != Packing::none;
    auto [matrix, row_tile] = rows.tiles.divide(strip);
    const TileRange down = is_varlen ? varlen.range(rows, row_tile) : rows.range(row_tile);
    origin.advance(rows.strides, down.first, down.first_block);
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#pragma unroll 1
#endif
    for (int axis = 0; axis < batch_rank; ++axis) {
      const auto [outer, place] = batch[axis].size.divide(matrix);
      origin.advance(batch[axis].strides, place, batch[axis].block.divide(place).quotient);
      matrix = outer;
    }
    return {down.count, across.count, origin};
  }

  std::int64_t count = 0;
  AxisTiling rows;
  AxisTiling columns;
  VarlenRows varlen;
  int batch_rank = 0;
  std::array<BatchAxis, BlockLayout::max_batch_rank> batch;
};

/// At most `elements`, for kernels that read their scales and so need not keep blocks whole.
inline TileShape streaming_tile(const BlockLayout& layout, int elements) {
  // Transposed codes are read a cache line at a time only if a tile has many rows.
  const int most_columns = layout.has_flipped_codes() ? 64 : elements;
  const auto columns = static_cast<int>(std::min<std::int64_t>(layout.columns.size, most_columns));
  return {elements / columns, columns};
}

/// About `usual` elements, or up to `most` to keep blocks whole, with at most `usual` blocks.
inline TileShape measuring_tile(const BlockLayout& layout, int usual, int most) {
  const std::int64_t block_rows = layout.rows.block;
  const std::int64_t block_columns = layout.columns.block;
  const std::int64_t usual_columns = std::min<std::int64_t>(layout.columns.size, usual);
  if (block_rows <= most / block_columns) {
    const std::int64_t columns =
        std::max(block_columns, std::min(usual_columns, most / block_rows));
    // A few columns of many rows would waste most of each cache line.
    if (columns >= std::min<std::int64_t>(usual_columns, 32)) {
      return {static_cast<int>(std::max(block_rows, usual / columns)), static_cast<int>(columns)};
    }
  }
  if (block_rows == 1) return {1, most};
  const std::int64_t columns =
      std::min<std::int64_t>(usual_columns, block_columns < 16 ? 256 : usual);
  const std::int64_t rows = most / columns;
  return {static_cast<int>(std::min(rows, std::max(block_rows, usual / columns))),
          static_cast<int>(columns)};
}

}  // namespace quantkernels::inline planning
