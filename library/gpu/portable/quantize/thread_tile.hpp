// A thread tile: 8 rows by one vector, which a thread keeps in registers.
#pragma once

#include <cstdint>

#include "formats/chosen_type.hpp"
#include "gpu/portable/quantize/launch.hpp"
#include "gpu/portable/quantize/slots.hpp"
#include "gpu/portable/quantize/vectors.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int thread_rows = 8;
inline constexpr int max_tile_blocks = 512;

using TileSlots = BlockSlots<max_tile_blocks>;

/// What has a scale of its own within a thread tile.
enum class ScaledLines { none, rows, columns };

/// How thread tiles lie in one output's blocks.
struct ScaleBlocks {
  ScaleBlocks() = default;
  explicit ScaleBlocks(const Tiling& tiling)
      : rows(reach(tiling.rows)), columns(reach(tiling.columns)) {
    if (rows.value() == 1) lines = ScaledLines::rows;
    if (columns.value() == 1) lines = ScaledLines::columns;
  }

  DivisorOf<int> rows;
  DivisorOf<int> columns;
  ScaledLines lines = ScaledLines::none;

 private:
  /// A tile's only block takes in the padding past its end too.
  static int reach(const AxisTiling& axis_tiles) {
    return axis_tiles.blocks_per_tile == 1 ? 1 << 10 : axis_tiles.block_in_tile;
  }
};

template <class Value, class Output>
struct ThreadTile {
  using Vector = RealVector<Value>;
  using RowCodes = Words<Vector::size / 4>;

  /// Threads go along the rows, `across` to each 8.
  QK_DEVICE ThreadTile(const Tile& tile, const DivisorOf<int>& across) {
    const auto [down, along] = across.divide(thread_index());
    row = down * thread_rows;
    column = along * Vector::size;
    rows_left = column < tile.columns ? tile.rows - row : 0;
  }

  QK_DEVICE bool exists() const { return rows_left > 0; }

  /// Where the thread tile begins, in a tile that begins at `origin`.
  template <class T>
  QK_DEVICE T* first_of(T* origin, std::int64_t stride) const {
    return origin + wide(row) * stride + column;
  }

  QK_DEVICE void prefetch_from(const void* origin, std::int64_t stride, int element_bytes) const {
    const auto* line =
        static_cast<const std::uint8_t*>(origin) + (wide(row) * stride + column) * element_bytes;
#pragma unroll 1
    for (int index = 0; index < thread_rows && index < rows_left; ++index) {
      prefetch_to_l2(line);
      line += stride * element_bytes;
    }
  }

  QK_DEVICE void load(const Value* origin, std::int64_t stride) {
    const Value* line = first_of(origin, stride);
    QK_UNROLL
    for (int index = 0; index < thread_rows; ++index, line += stride) {
      real[index] = Vector::load_if(index < rows_left, line);
    }
  }

  QK_DEVICE int first_slot(const Tiling& tiling, const ScaleBlocks& blocks) const {
    return blocks.rows.divide(row).quotient * tiling.columns.blocks_per_tile +
           blocks.columns.divide(column).quotient;
  }

  /// Gives each row's codes to `take(row, codes)`.
  template <class Take>
  QK_DEVICE void encode_rows(const Tiling& tiling, const ScaleBlocks& blocks, CastOptions cast,
                             const TileSlots& slots, const Take& take) const {
    const bool is_per_column = blocks.lines == ScaledLines::columns;
    const int first = first_slot(tiling, blocks);
    const int step = is_per_column ? 1 : tiling.columns.blocks_per_tile;
    const int lines = is_per_column                       ? Vector::size
                      : blocks.lines == ScaledLines::rows ? rows_left
                                                          : 1;
    float multipliers[thread_rows];
    QK_UNROLL
    for (int line = 0; line < thread_rows; ++line) {
      multipliers[line] = slots.multiplier(first + (line < lines ? line * step : 0));
    }
    QK_UNROLL
    for (int down = 0; down < thread_rows; ++down) {
      take(down, encode<Output, Vector::size>(cast, [&](int along) {
             return real[down][along] * (is_per_column ? multipliers[along] : multipliers[down]);
           }));
    }
  }

  /// A function that stores each row's codes in turn.
  QK_DEVICE auto row_writer(const TiledOutput& output, std::int64_t origin) const {
    const std::int64_t stride = output.tiling.rows.strides.code;
    auto* const first = first_of(static_cast<std::uint8_t*>(output.codes) + origin, stride);
    return [first, stride, rows = rows_left](int down, const RowCodes& codes) {
      if (down < rows) store_words(first + down * stride, codes);
    };
  }

  int row;
  int column;
  int rows_left;  ///< From the thread tile's first to the tile's end; not positive outside the
                  ///< tile.
  Vector real[thread_rows]{};  ///< 0 outside the tile.
};

/// Fills a thread tile with activation(input) × up.
template <class Output>
QK_DEVICE void load_activated(ThreadTile<float, Output>& own, const RealSource& source, DType dtype,
                              const Offsets& origin, const Offsets& strides) {
  constexpr int width = RealVector<float>::size;
  float values[thread_rows * width];
  const auto read = [&](const void* tensor, std::int64_t Offsets::* offset, const auto& take) {
    with_built_type<float, Fp16, Bf16>(dtype, [&]<class T>() {
      using Row = Words<width / per_word<T>>;
      const T* line = own.first_of(static_cast<const T*>(tensor) + origin.*offset, strides.*offset);
      QK_UNROLL
      for (int row = 0; row < thread_rows; ++row, line += strides.*offset) {
        const Row words = row < own.rows_left ? *reinterpret_cast<const Row*>(line) : Row{};
        QK_UNROLL
        for (int column = 0; column < width; ++column) {
          float unpacked[per_word<T>];
          unpack<T>(words.at[column / per_word<T>], unpacked);
          take(values[row * width + column], unpacked[column % per_word<T>]);
        }
      }
    });
  };
  // There are no registers to hold `up` in meanwhile.
  if (source.has_up) {
    const int bytes = dtype == DType::fp32 ? 4 : 2;
    own.prefetch_from(static_cast<const std::uint8_t*>(source.up) + origin.up * bytes, strides.up,
                      bytes);
  }
  read(source.input, &Offsets::real, [](float& value, float gate) { value = gate; });
  activate(source.activation, values);
  if (source.has_up) read(source.up, &Offsets::up, [](float& value, float up) { value *= up; });
  QK_UNROLL
  for (int index = 0; index < thread_rows * width; ++index) {
    own.real[index / width].words.at[index % width] = bits_of(values[index]);
  }
}

}  // namespace quantkernels::gpu::portable::quantize
