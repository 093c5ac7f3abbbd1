// The elements of a tile that a thread of the general kernel takes at a time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "formats/chosen_type.hpp"
#include "gpu/common/rotate.hpp"
#include "gpu/portable/quantize/launch.hpp"
#include "gpu/portable/quantize/vectors.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int general_threads = 256;

struct GeneralParameters {
  std::int64_t first_block;
  DType input_type;
  DType output_type;
  Pass<2> pass;
  Hadamard hadamard;
};

/// Four elements of a tile, so that their loads overlap.
struct ElementBatch {
  static constexpr int size = 4;

  /// Gives where the element lies.
  QK_DEVICE Offsets place(int index, const Tiling& tiling, const Tile& tile, unsigned row,
                          unsigned column) {
    const auto block_of = [](unsigned along, const AxisTiling& axis_tiles) {
      return axis_tiles.blocks_per_tile == 1
                 ? 0
                 : along / static_cast<unsigned>(axis_tiles.block_in_tile);
    };
    Offsets at = tile.origin;
    at.advance(tiling.rows.strides, row, 0);
    at.advance(tiling.columns.strides, column, 0);
    code_offsets[index] = at.code;
    slots[index] = block_of(row, tiling.rows) * tiling.columns.blocks_per_tile +
                   block_of(column, tiling.columns);
    return at;
  }

  QK_DEVICE void load(const GeneralParameters& parameters, const Offsets (&at)[size]) {
    const RealSource& source = parameters.pass.source;
    const auto read = [&](const void* tensor, std::int64_t Offsets::* offset, float (&to)[size]) {
      with_built_type<float, Fp16, Bf16>(parameters.input_type, [&]<class T>() {
        QK_UNROLL
        for (int index = 0; index < size; ++index) {
          to[index] = widen(static_cast<const T*>(tensor)[at[index].*offset]);
        }
      });
    };
    read(source.input, &Offsets::real, values);
    activate(source.activation, values);
    if (!source.has_up) return;
    float up[size]{};
    read(source.up, &Offsets::up, up);
    QK_UNROLL
    for (int index = 0; index < size; ++index) values[index] *= up[index];
  }

  float values[size]{};
  int slots[size]{};
  std::int64_t code_offsets[size]{};
  bool is_outside[size]{};  ///< Of the tile. Its value is then 0, and it has no code.
};

/// Calls `visit(batch)` for elements that lie a block of threads apart.
template <class Visit>
QK_DEVICE void for_each_plain_batch(const GeneralParameters& parameters, const Tiling& tiling,
                                    const Tile& tile, const Visit& visit) {
#pragma unroll 1
  for (int first = thread_index(); first < tile.rows * tile.columns;
       first += ElementBatch::size * general_threads) {
    ElementBatch batch;
    Offsets at[ElementBatch::size];
    QK_UNROLL
    for (int index = 0; index < ElementBatch::size; ++index) {
      // Past the tile's end a batch repeats its first element, which changes nothing.
      const int next = first + index * general_threads;
      const unsigned element = next < tile.rows * tile.columns ? next : first;
      const unsigned row = tile.rows == 1 ? 0 : element / static_cast<unsigned>(tile.columns);
      at[index] = batch.place(index, tiling, tile, row, element - row * tile.columns);
    }
    batch.load(parameters, at);
    visit(batch);
  }
}

/// The same for rotated elements, which 32 lanes take 128 at a time. A tile may begin and end amid
/// the columns of one rotation, and then reads the rest of them too. The whole block calls it.
template <class Visit>
QK_DEVICE void for_each_rotated_batch(const GeneralParameters& parameters, const Tiling& tiling,
                                      const Tile& tile, const Visit& visit) {
  using Rotation = LaneRotation<1, ElementBatch::size>;
  const int mask = parameters.hadamard.order - 1;
  const int lead =
      static_cast<int>(tiling.first_column(parameters.first_block + block_index()) & mask);
  const int width = (lead + tile.columns + mask) & ~mask;
  const int per_row = (width + Rotation::columns - 1) / Rotation::columns;
  const int parts = tile.rows * per_row;
#pragma unroll 1
  for (int first = 0; first < parts; first += general_threads / Rotation::lanes) {
    const int own = first + thread_index() / Rotation::lanes;
    const int part = std::min(own, parts - 1);
    const int row = part / per_row;
    const int start = (part - row * per_row) * Rotation::columns + thread_index() % Rotation::lanes;
    ElementBatch batch;
    Offsets at[ElementBatch::size];
    QK_UNROLL
    for (int index = 0; index < ElementBatch::size; ++index) {
      const int column = std::min(start + index * Rotation::step, width - 1) - lead;
      const int inside = std::clamp(column, 0, tile.columns - 1);
      batch.is_outside[index] = own != part || start + index * Rotation::step - lead != inside;
      at[index] = batch.place(index, tiling, tile, row, inside);
      at[index].advance(tiling.columns.strides, column - inside, 0);
    }
    batch.load(parameters, at);
    Rotation::apply(parameters.hadamard, batch.values);
    QK_UNROLL
    for (int index = 0; index < ElementBatch::size; ++index) {
      if (batch.is_outside[index]) batch.values[index] = 0;
    }
    visit(batch);
  }
}

template <bool rotates, class Visit>
QK_DEVICE void for_each_batch(const GeneralParameters& parameters, const Tiling& tiling,
                              const Tile& tile, const Visit& visit) {
  if constexpr (rotates) {
    for_each_rotated_batch(parameters, tiling, tile, visit);
  } else {
    for_each_plain_batch(parameters, tiling, tile, visit);
  }
}

}  // namespace quantkernels::gpu::portable::quantize
