// Dequantises a tile to a block, either in 16-byte vectors of output or an element at a time.
#pragma once

#include <cstdint>

#include "gpu/arch/convert.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/portable/quantize/launch.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int dequantize_threads = 256;
/// How many loads a thread has in flight.
inline constexpr int dequantize_steps = 4;

struct DequantizeParameters {
  std::int64_t first_block = 0;
  int threads;
  const std::uint8_t* codes;
  const float* scales;
  void* output;
  // Within a tile:
  DivisorOf<int> width;
  DivisorOf<int> block_rows;
  DivisorOf<int> block_columns;
  Tiling tiling;
};

/// `size` adjacent codes, and where they and their first scale lie.
template <class Config, int size>
struct CodeRun {
  using Input = typename Config::Input;
  using Output = typename Config::Output;

  QK_DEVICE void locate(const DequantizeParameters& parameters, const Tile& tile, int index) {
    const auto [row, column] = parameters.width.divide(index);
    exists = row < tile.rows && column < tile.columns;
    at = tile.origin;
    at.advance(parameters.tiling.rows.strides, wide(row),
               wide(parameters.block_rows.divide(row).quotient));
    const Offsets& strides = parameters.tiling.columns.strides;
    at.advance(size == 1 ? strides : Offsets{1, 1, 1, strides.scale}, wide(column),
               wide(parameters.block_columns.divide(column).quotient));
  }

  QK_DEVICE void prefetch_input(const DequantizeParameters& parameters) const {
    if (!exists) return;
    prefetch_to_l2(parameters.codes + at.code);
    if (parameters.scales != nullptr) prefetch_to_l2(parameters.scales + at.scale);
  }

  QK_DEVICE void load(const DequantizeParameters& parameters) {
    if (!exists) return;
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
    const AxisTiling& columns = parameters.tiling.columns;
    const auto multiply = [&](const auto& scale_of) {
      QK_UNROLL
      for (int index = 0; index < size; ++index) {
        values[index] *= index == 0 ? scale : scale_of(index);
        if constexpr (sizeof(Output) == 4) values[index] = with_canonical_nan(values[index]);
      }
    };
    if (columns.block == 1) {
      multiply(
          [&](int index) { return parameters.scales[at.scale + index * columns.strides.scale]; });
    } else {
      multiply([&](int) { return scale; });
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
  const Tile tile = tile_of_block(parameters.tiling, parameters.first_block + block_index());
  CodeRun<Config, size> runs[dequantize_steps];
  QK_UNROLL
  for (int step = 0; step < dequantize_steps; ++step) {
    runs[step].locate(parameters, tile, (step * parameters.threads + thread_index()) * size);
  }
  pdl_wait_and_release(parameters.threads * dequantize_steps * size, [&] {
    QK_UNROLL
    for (const auto& run : runs) run.prefetch_input(parameters);
  });
  QK_UNROLL
  for (auto& run : runs) run.load(parameters);
  QK_UNROLL
  for (const auto& run : runs) run.store(parameters);
}

template <class Config, int size>
struct Dequantize {
  using Problem = DequantizeProblem;
  using Target = typename Config::Target;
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

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const double bytes = static_cast<double>(problem.layout.elements()) * (1 + output_bytes);
    constexpr double efficiency = dram_efficiency / (size == 1 ? 3 : 1);
    return device.model.launch_time + bytes / (efficiency * device.dram_rate());
  }

  static void run(const Problem& problem, const Launch& call) {
    const BlockLayout& layout = problem.layout;
    if (layout.scales() > 0) launch_tiles(problem, call);
    report_bad_layout<Target>(
        layout,
        marked(problem.output, problem.output_type, layout, &BlockedAxis::size, &Offsets::real),
        call);
  }

 private:
  static void launch_tiles(const Problem& problem, const Launch& call) {
    constexpr int thread_elements = dequantize_steps * size;
    const Tiling tiling(problem.layout,
                        streaming_tile(problem.layout, dequantize_threads * thread_elements));
    const int threads = ceil_div(tiling.rows.extent * tiling.columns.extent, thread_elements);
    DequantizeParameters parameters{.threads = round_up(threads, Target::wave_size),
                                    .codes = static_cast<const std::uint8_t*>(problem.codes),
                                    .scales = problem.scales,
                                    .output = problem.output,
                                    .width = DivisorOf<int>(tiling.columns.extent),
                                    .block_rows = DivisorOf<int>(tiling.rows.block_in_tile),
                                    .block_columns = DivisorOf<int>(tiling.columns.block_in_tile),
                                    .tiling = tiling};
    launch_blocks<Target, dequantize_tile<Config, size>>(tiling.count, parameters.threads, call,
                                                         parameters);
  }
};

template <class Config>
using DequantizeVectors = Dequantize<Config, 16 / sizeof(typename Config::Output)>;
template <class Config>
using DequantizeGeneral = Dequantize<Config, 1>;

}  // namespace quantkernels::gpu::portable::quantize
