// Quantises a tile of 128 rows that a block keeps in registers, as thread tiles.
#pragma once

#include <algorithm>
#include <cstdint>

#include "generated/targets.hpp"
#include "gpu/portable/quantize/exchange.hpp"
#include "gpu/portable/quantize/thread_tile.hpp"

namespace quantkernels::gpu::portable::quantize {

struct TileParameters {
  std::int64_t first_block = 0;
  int threads;
  DivisorOf<int> threads_across;
  DType input_type;
  bool writes_rows;     ///< The first output's codes are adjacent along the rows.
  bool writes_columns;  ///< The last output's are adjacent down the columns.
  ScaleBlocks blocks[2];
  Pass<2> pass;
};

/// A Tile without a constructor, as shared memory needs.
struct PlainTile {
  int rows;
  int columns;
  std::int64_t real;
  std::int64_t up;
  std::int64_t code;
  std::int64_t scale;

  QK_DEVICE void set(const Tile& tile) {
    const Offsets& at = tile.origin;
    *this = {tile.rows, tile.columns, at.real, at.up, at.code, at.scale};
  }
  QK_DEVICE Tile get() const { return {rows, columns, {real, up, code, scale}}; }
};

/// `Config::Input` is the type that a thread tile holds: after an activation, fp32.
template <class Config, Task task>
class TileBlock {
 public:
  using Value = typename Config::Input;
  using OwnTile = ThreadTile<Value, typename Config::Output>;
  using Vector = RealVector<Value>;
  using Maxima = LineMaxima<Value, Config::rows>;

  struct Memory {
    /// Room for one output's widest tile, or for two square ones.
    static constexpr int maxima_per_output = Config::rows / Vector::size * Maxima::column_pitch;
    static constexpr int squares = std::max(2, Config::columns / Config::rows);

    PlainTile tiles[2];
    TileSlots slots[2];
    union {
      Vector maxima[task == Task::quant_max ? 1 : squares * maxima_per_output];
      ColumnCodes<Config::rows> columns;
    };
  };

  QK_DEVICE TileBlock(const TileParameters& parameters, Memory& memory)
      : parameters_(parameters), pass_(parameters.pass), memory_(memory) {}

  QK_DEVICE void run() const {
    find_tiles();
    block_barrier();
    const OwnTile own = load();
    measure(own, 0);
    if (scales_twice()) measure(own, 1);
    block_barrier();
    settle(0, thread_index());
    // From the other end of the block, so that the two overlap.
    if (scales_twice()) settle(1, parameters_.threads - 1 - thread_index());
    if (pass_.only_measures()) return;
    block_barrier();
    if (own.exists()) cast(own);
    if (!parameters_.writes_columns) return;
    block_barrier();
    const int last = pass_.output_count - 1;
    memory_.columns.template store<Vector::size>(pass_.outputs[last], memory_.tiles[last].get(),
                                                 parameters_.threads);
  }

 private:
  QK_DEVICE bool scales_twice() const {
    return task != Task::quant_max && pass_.output_count == 2 && !pass_.outputs[1].repeats_previous;
  }

  QK_DEVICE bool scales_lines(int which) const {
    return task != Task::quant_max && parameters_.blocks[which].lines != ScaledLines::none;
  }

  QK_DEVICE Maxima maxima(int which) const {
    return {memory_.maxima + which * Memory::maxima_per_output, parameters_.blocks[which].lines,
            parameters_.threads_across.value()};
  }

  /// One thread does this for each output, as it takes as many instructions as a thread tile's
  /// casts.
  QK_DEVICE void find_tiles() const {
    // Measuring backward leaves the start in the cache for the pass that follows.
    const std::int64_t place = parameters_.first_block + block_index();
    const std::int64_t index = pass_.only_measures() ? pass_.tiles() - 1 - place : place;
    if (thread_index() == 0) memory_.tiles[0].set(tile_of_block(pass_.outputs[0].tiling, index));
    if (thread_index() == parameters_.threads - 1 && pass_.output_count == 2) {
      memory_.tiles[1].set(pass_.outputs[1].tiling.template tile<false>(index));
    }
    if (!scales_lines(0)) memory_.slots[0].clear(pass_.outputs[0].tiling, parameters_.threads);
    if (scales_twice() && !scales_lines(1))
      memory_.slots[1].clear(pass_.outputs[1].tiling, parameters_.threads);
  }

  QK_DEVICE OwnTile load() const {
    const Tile tile = memory_.tiles[0].get();
    const Offsets& strides = pass_.outputs[0].tiling.rows.strides;
    const bool is_narrow =
        task == Task::gated ? parameters_.input_type != DType::fp32 : is_half<Value>;
    const int bytes = is_narrow ? 2 : 4;
    const void* const input =
        static_cast<const std::uint8_t*>(pass_.source.input) + tile.origin.real * bytes;
    OwnTile own(tile, parameters_.threads_across);
    pdl_wait_and_release(parameters_.threads * thread_rows * Vector::size * bytes,
                         [&] { own.prefetch_from(input, strides.real, bytes); });
    if constexpr (task == Task::gated) {
      load_activated(own, pass_.source, parameters_.input_type, tile.origin, strides);
    } else {
      own.load(static_cast<const Value*>(input), strides.real);
    }
    return own;
  }

  QK_DEVICE void measure(const OwnTile& own, int which) const {
    const TiledOutput& output = pass_.outputs[which];
    if (!output.scaling.needs_amax()) return;
    if (scales_lines(which)) {
      maxima(which).write(own);
    } else if (own.exists()) {
      memory_.slots[which].raise(own.first_slot(output.tiling, parameters_.blocks[which]),
                                 largest_magnitudes(own.real).largest());
    }
  }

  QK_DEVICE void settle(int which, int rank) const {
    const TiledOutput& output = pass_.outputs[which];
    TileSlots& slots = memory_.slots[which];
    slots.settle<ScatteredAtomics>(output, memory_.tiles[which].get(), rank, parameters_.threads,
                                   [&](int slot, int row, int column) -> MagnitudeBits {
                                     if (!output.scaling.needs_amax()) return 0;
                                     if (!scales_lines(which)) return slots.words[slot];
                                     return maxima(which).of_block(parameters_.blocks[which], row,
                                                                   column);
                                   });
  }

  QK_DEVICE void cast(const OwnTile& own) const {
    const auto encode_rows = [&](int which, const auto& take) {
      own.encode_rows(pass_.outputs[which].tiling, parameters_.blocks[which], pass_.cast,
                      memory_.slots[which], take);
    };
    const auto row_writer = [&] { return own.row_writer(pass_.outputs[0], memory_.tiles[0].code); };
    // The values are needed again, so there are no registers to keep these codes in.
    if (scales_twice()) encode_rows(0, row_writer());
    typename OwnTile::RowCodes codes[thread_rows];
    encode_rows(scales_twice() ? 1 : 0, [&](int row, const auto& of_row) { codes[row] = of_row; });
    if (parameters_.writes_rows && !scales_twice()) {
      const auto write = row_writer();
      QK_UNROLL
      for (int row = 0; row < thread_rows; ++row) write(row, codes[row]);
    }
    if (parameters_.writes_columns) memory_.columns.write(own, codes);
  }

  const TileParameters& parameters_;
  const Pass<2>& pass_;
  Memory& memory_;
};

/// A bound of 1024 threads holds each to 64 registers, so that several tiles are in flight.
/// NVIDIA's targets other than Hopper would spill at that, and get 80 if the widest tile allows.
template <class Config>
inline constexpr int tile_thread_bound =
    !Config::Target::is_amd && Config::Target::architecture != targets::Architecture::hopper
        ? std::max(768, Config::rows / thread_rows * Config::columns /
                            RealVector<typename Config::Input>::size)
        : 1024;

template <class Config, Task task>
__global__ void __launch_bounds__(tile_thread_bound<Config>)
    quantize_tiles(const TileParameters parameters) {
  __shared__ typename TileBlock<Config, task>::Memory memory;
  TileBlock<Config, task>(parameters, memory).run();
}

}  // namespace quantkernels::gpu::portable::quantize
