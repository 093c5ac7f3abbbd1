// Dequantises a tile to a block, either in 16-byte vectors of output or an element at a time.
#pragma once

#include <cstdint>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/quantize_launch.hpp"

namespace quantkernels::gpu {

inline constexpr int dequantize_threads = 256;
/// How many loads a thread has in flight.
inline constexpr int dequantize_steps = 4;

struct DequantizeParameters {
  std::int64_t first_block;
  const std::uint8_t* codes;
  const float* scales;
  void* output;
  Tiling tiling;
};

/// `size` adjacent codes, and where they and their first scale lie.
template <class Config, int size>
struct CodeRun {
  using Input = typename Config::Input;
  using Output = typename Config::Output;

  QK_DEVICE void load(const DequantizeParameters& parameters, const Tile& tile, unsigned index) {
    const Tiling& tiling = parameters.tiling;
    const auto quotient = [](unsigned place, int count, unsigned step) {
      return count == 1 ? 0 : place / step;
    };
    const unsigned row = quotient(index, tiling.rows.extent, tiling.columns.extent);
    const unsigned column = index - row * tiling.columns.extent;
    exists = static_cast<int>(row) < tile.rows && static_cast<int>(column) < tile.columns;
    if (!exists) return;
    at = tile.origin;
    at.advance(tiling.rows.strides, row,
               quotient(row, tiling.rows.blocks_per_tile, tiling.rows.block_in_tile));
    at.advance(tiling.columns.strides, column,
               quotient(column, tiling.columns.blocks_per_tile, tiling.columns.block_in_tile));
    if constexpr (size == 1) {
      codes.at[0] = parameters.codes[at.code];
    } else {
      codes = *reinterpret_cast<const decltype(codes)*>(parameters.codes + at.code);
    }
    if (parameters.scales != nullptr) scale = parameters.scales[at.scale];
  }

  QK_DEVICE void store(const DequantizeParameters& parameters) const {
    if (!exists) return;
    float values[size + 3];
    QK_UNROLL
    for (int word = 0; word * 4 < size; ++word) unpack<Input>(codes.at[word], values + 4 * word);
    const Cut& columns = parameters.tiling.columns;
    QK_UNROLL
    for (int index = 0; index < size; ++index) {
      const bool has_own_scale = index > 0 && columns.block == 1;
      values[index] *=
          has_own_scale ? parameters.scales[at.scale + index * columns.strides.scale] : scale;
      if constexpr (sizeof(Output) == 4) values[index] = with_canonical_nan(values[index]);
    }
    Output* const output = static_cast<Output*>(parameters.output) + at.real;
    if constexpr (size == 1) {
      *output = narrow<Output>(values[0]);
    } else {
      Words<4> words;
      QK_UNROLL
      for (int word = 0; word < 4; ++word)
        words.at[word] = pack<Output>(values + word * per_word<Output>);
      store_words(output, words);
    }
  }

  bool exists = false;
  Offsets at;
  Words<(size + 3) / 4> codes{};
  float scale = 1;
};

template <class Config, int size>
__global__ void __launch_bounds__(dequantize_threads)
    dequantize_tile(const DequantizeParameters parameters) {
  join_stream();
  const Tile tile = parameters.tiling.tile(parameters.first_block + block_index());
  CodeRun<Config, size> runs[dequantize_steps];
  QK_UNROLL
  for (int step = 0; step < dequantize_steps; ++step) {
    runs[step].load(parameters, tile, (step * dequantize_threads + thread_index()) * size);
  }
  QK_UNROLL
  for (const auto& run : runs) run.store(parameters);
}

template <class Config, int size>
struct Dequantize {
  using Problem = DequantizeProblem;
  static constexpr int output_bytes = sizeof(typename Config::Output);

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    if constexpr (size == 1) return {};
    const BlockLayout& layout = problem.layout;
    if (const Refusal why = check_vectors("input", problem.codes, 1, size, layout, &Offsets::code))
      return why;
    if (layout.columns.block != 1 && layout.columns.block % size != 0) {
      return refuse(
          "{} adjacent elements share a scale, and this instance needs 1 or a multiple of {}",
          layout.columns.block, size);
    }
    return check_vectors("output", problem.output, output_bytes, size, layout, &Offsets::real);
  }

  static double cost(const Problem& problem, const DeviceProperties&) {
    const double bytes = static_cast<double>(problem.layout.elements()) * (1 + output_bytes);
    return 2.0 + bytes / (size == 1 ? 1e6 : 3e6);
  }

  static void run(const Problem& problem, const Launch& call) {
    if (problem.layout.scales() == 0) return;
    const TileShape shape =
        streaming_tile(problem.layout, dequantize_threads * dequantize_steps * size);
    DequantizeParameters parameters{0, static_cast<const std::uint8_t*>(problem.codes),
                                    problem.scales, problem.output, Tiling(problem.layout, shape)};
    launch_blocks<typename Config::Target, dequantize_tile<Config, size>>(
        parameters.tiling.count, dequantize_threads, call, parameters);
  }
};

template <class Config>
using DequantizeVectors = Dequantize<Config, 16 / sizeof(typename Config::Output)>;
template <class Config>
using DequantizeGeneral = Dequantize<Config, 1>;

}  // namespace quantkernels::gpu
