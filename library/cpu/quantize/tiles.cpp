#include "cpu/quantize/tiles.hpp"

#include <algorithm>

#include "base/messages.hpp"
#include "cpu/quantize/scatter.hpp"
#include "cpu/threads.hpp"
#include "planning/quantize_passes.hpp"

namespace quantkernels::cpu::quantize {
namespace {

// A usual tile stays in L1 as fp32, and the largest in L2.
constexpr int usual_tile = 4096;
constexpr int largest_tile = 32768;
// Less work than this does not repay waking a thread.
constexpr int elements_per_task = 65536;

template <int count>
struct alignas(64) TileFloats {
  float values[count + row_slack];
};

struct Atomics {
  static float load(const float* place) {
    float value = 0;
    __atomic_load(place, &value, __ATOMIC_RELAXED);
    return value;
  }
  static void store(float* place, float value) { __atomic_store(place, &value, __ATOMIC_RELAXED); }
  static void raise(float* place, float value) {
    const auto rank = [](float of) { return static_cast<std::int32_t>(bits_of(of)); };
    float seen = load(place);
    while (rank(seen) < rank(value) &&
           !__atomic_compare_exchange(place, &seen, &value, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED)) {
    }
  }
};

/// The CPU can read a varlen batch's arrays before it starts, so it refuses what a GPU must skip.
void check_sequences(const BlockLayout& layout) {
  if (!layout.is_varlen()) return;
  const auto& [packing, count, starts, first_blocks] = layout.sequences;
  for (std::int64_t index = 0; index <= count; ++index) {
    const std::int32_t lowest = index == 0 ? 0 : starts[index - 1];
    if (starts[index] < lowest || starts[index] > layout.rows.size) {
      fail(Status::invalid, "cu_seqlens[{}] is {}; use {} to {}, the number of tokens", index,
           starts[index], lowest, layout.rows.size);
    }
  }
  std::int64_t free_row = 0;
  for (std::int64_t index = 0; first_blocks != nullptr && index < count; ++index) {
    const std::int64_t blocks = ceil_div(starts[index + 1] - starts[index], layout.rows.block);
    if (first_blocks[index] < free_row || first_blocks[index] + blocks > layout.rows.blocks) {
      fail(Status::invalid,
           "block_offsets[{}] is {}, but that sequence's {} blocks must lie in rows {} to {} of "
           "the scales",
           index, first_blocks[index], blocks, free_row, layout.rows.blocks - 1);
    }
    free_row = first_blocks[index] + blocks;
  }
}

template <class Body>
void for_each_tile(const Tiling& tiling, int threads, const Body& body) {
  const std::int64_t tile_size = tiling.rows.extent * tiling.columns.extent;
  // Long tasks keep a thread on adjacent pages; several for each thread even out the finish.
  const std::int64_t per_task =
      std::max(ceil_div(elements_per_task, tile_size), tiling.count / (threads * 8));
  parallel_for(ceil_div(tiling.count, per_task), threads, [&](std::int64_t task, int /*worker*/) {
    const std::int64_t first = task * per_task;
    const std::int64_t count = std::min(per_task, tiling.count - first);
    // Threads in step would meet on the same new pages of a transposed output.
    const std::int64_t lead = task % threads * count / threads;
    for (std::int64_t done = 0; done < count; ++done) body(first + (lead + done) % count);
  });
}

/// Which of a tile's blocks a row begins with.
int first_block_of(const Tiling& tiling, int row) {
  return row / tiling.rows.block_in_tile * tiling.columns.blocks_per_tile;
}

struct Quantizer {
  const QuantizeRows& rows;
  int input_bytes;
  int threads;
  Hadamard hadamard;

  static void fill(const ScaleFill& fill) {
    for (std::int64_t index = 0; index < fill.count; ++index) fill.write(index);
  }

  void run(const Pass<2>& pass) const {
    const Tiling& tiling = pass.outputs[0].tiling;
    for_each_tile(tiling, threads, [&](std::int64_t index) {
      const Tile tile = tiling.tile(index);
      TileFloats<largest_tile> real;
      load(pass.source, tiling, index, tile, real.values);
      const Tile next = tiling.tile(std::min(index + 1, tiling.count - 1));
      const char* const upcoming = static_cast<const char*>(pass.source.input) +
                                   (next.rows > 0 ? next.origin.real * input_bytes : 0);

      TileFloats<usual_tile> multipliers;
      std::uint8_t staged[largest_tile];
      Codes codes{};
      for (int which = 0; which < pass.output_count; ++which) {
        const TiledOutput& output = pass.outputs[which];
        const Tile own = which == 0 ? tile : output.tiling.tile(index);
        const bool is_new = !output.repeats_previous;
        if (is_new) settle(output, own, real.values, multipliers.values);
        if (pass.only_measures() || own.rows == 0) continue;
        const Codes target{static_cast<std::uint8_t*>(output.codes) + own.origin.code,
                           output.tiling.rows.strides.code, output.tiling.columns.strides.code};
        if (is_new) {
          codes = target.column_stride <= 1 ? target : Codes{staged, own.columns, 1};
          encode(output.tiling, own, pass.cast, real.values, multipliers.values, upcoming, codes);
        }
        if (codes.data != target.data) scatter(codes, target, own.rows, own.columns);
      }
    });
  }

 private:
  void load(const RealSource& source, const Tiling& tiling, std::int64_t index, const Tile& tile,
            float* real) const {
    const int lead =
        hadamard.rotates() ? static_cast<int>(tiling.first_column(index) % hadamard.order) : 0;
    const bool is_aligned = lead == 0 && tile.columns % hadamard.order == 0;
    for (int row = 0; row < tile.rows; ++row) {
      Offsets at = tile.origin;
      at.advance(tiling.rows.strides, row, 0);
      float* const values = real + row * tile.columns;
      if (is_aligned) {
        load_row(source, at, tiling.columns.strides, tile.columns, values);
      } else {
        load_amid_rotations(source, at, tiling.columns.strides, lead, tile.columns, values);
      }
    }
  }

  void load_row(const RealSource& source, Offsets at, const Offsets& across, int columns,
                float* real) const {
    const bool is_plain = source.activation == Activation::none && !hadamard.rotates();
    const int part = is_plain ? columns : usual_tile;
    TileFloats<usual_tile> up;
    for (int column = 0; column < columns; column += part, at.advance(across, part, 0)) {
      const int count = std::min(part, columns - column);
      float* const values = real + column;
      rows.widen(source.input, at.real, across.real, count, values);
      if (source.has_up) rows.widen(source.up, at.up, across.up, count, up.values);
      if (source.activation != Activation::none) {
        rows.activate(source.activation, values, source.has_up ? up.values : nullptr, count);
      }
      if (hadamard.rotates()) rows.rotate(hadamard, values, count);
    }
  }

  /// For a row that begins `lead` columns into a rotation or ends amid one, and so needs the rest.
  void load_amid_rotations(const RealSource& source, Offsets at, const Offsets& across, int lead,
                           int columns, float* real) const {
    TileFloats<usual_tile> whole;
    at.advance(across, -lead, 0);
    for (int first = -lead; first < columns; first += usual_tile) {
      const int count = std::min(usual_tile, columns - first);
      load_row(source, at, across, round_up(count, hadamard.order), whole.values);
      const int skipped = std::max(-first, 0);
      std::copy(whole.values + skipped, whole.values + count, real + (first + skipped));
      at.advance(across, usual_tile, 0);
    }
  }

  /// Leaves each block's multiplier in `blocks`, which holds the maxima first.
  void settle(const TiledOutput& output, const Tile& tile, const float* real, float* blocks) const {
    const Tiling& tiling = output.tiling;
    std::fill_n(blocks, tiling.blocks_per_tile(), 0.0F);
    for (int row = 0; output.scaling.needs_amax() && row < tile.rows; ++row) {
      rows.raise_maxima(real + row * tile.columns, tile.columns, tiling.columns.block_in_tile,
                        blocks + first_block_of(tiling, row));
    }
    for (int row = 0; row < tiling.rows.blocks_per_tile; ++row) {
      for (int column = 0; column < tiling.columns.blocks_per_tile; ++column, ++blocks) {
        *blocks = output.settle<Atomics>(tile, row, column, bits_of(*blocks));
      }
    }
  }

  void encode(const Tiling& tiling, const Tile& tile, CastOptions cast, const float* real,
              const float* multipliers, const char* upcoming, const Codes& codes) const {
    for (int row = 0; row < tile.rows; ++row) {
      rows.encode({.values = real + row * tile.columns,
                   .count = tile.columns,
                   .block = tiling.columns.block_in_tile,
                   .multipliers = multipliers + first_block_of(tiling, row),
                   .codes = codes.data + row * codes.row_stride,
                   .upcoming = upcoming + row * tiling.rows.strides.real * input_bytes,
                   .input_bytes = input_bytes},
                  cast);
    }
  }
};

void dequantize_tile(const DequantizeProblem& problem, const DequantizeRows& rows,
                     const Tiling& tiling, const Tile& tile) {
  const Offsets& across = tiling.columns.strides;
  const int block = tiling.columns.block_in_tile;
  TileFloats<usual_tile> scales;
  TileFloats<usual_tile> real;
  std::uint8_t gathered[usual_tile];
  for (int row = 0; row < tile.rows; ++row) {
    Offsets at = tile.origin;
    at.advance(tiling.rows.strides, row, row / tiling.rows.block_in_tile);
    const bool has_new_scales = row % tiling.rows.block_in_tile == 0;
    for (int index = 0; has_new_scales && index * block < tile.columns; ++index) {
      scales.values[index] =
          problem.scales != nullptr ? problem.scales[at.scale + index * across.scale] : 1.0F;
    }
    const auto* codes = static_cast<const std::uint8_t*>(problem.codes) + at.code;
    if (across.code != 1) {
      for (int column = 0; column < tile.columns; ++column) {
        gathered[column] = codes[column * across.code];
      }
      codes = gathered;
    }
    rows.decode(codes, tile.columns, block, scales.values, real.values);
    rows.narrow(real.values, tile.columns, problem.output, at.real, across.real);
  }
}

}  // namespace

void run_tiles(const QuantizeProblem& problem, const QuantizeRows& rows, int threads) {
  check_sequences(problem.layout());
  run_general_passes(problem, usual_tile, largest_tile, {},
                     Quantizer{rows, size_of(problem.input_type), threads, problem.hadamard});
}

void run_tiles(const QuantMaxProblem& problem, const QuantizeRows& rows, int threads) {
  float running = 0;
  problem.scalars.begin(&running);
  const Scaling multiply{
      .step = ScaleStep::multiply, .scales = &running, .multiplier = problem.scalars.multiplier};
  run_general_passes(problem, usual_tile, largest_tile, multiply,
                     Quantizer{rows, size_of(problem.input_type), threads, problem.hadamard});
  problem.scalars.end(&running);
}

void run_tiles(const DequantizeProblem& problem, const DequantizeRows& rows, int threads) {
  check_sequences(problem.layout);
  if (problem.layout.scales() == 0) return;
  const Tiling tiling(problem.layout, streaming_tile(problem.layout, usual_tile));
  for_each_tile(tiling, threads, [&](std::int64_t index) {
    dequantize_tile(problem, rows, tiling, tiling.tile(index));
  });
}

}  // namespace quantkernels::cpu::quantize
