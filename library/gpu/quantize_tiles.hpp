// Quantises tiles of 128 rows that a block keeps in registers. It serves the blocks that span rows,
// packed batches, and the transposed copy.
//
// A thread holds a patch of 8 rows by one vector. Each column of a patch is 8 adjacent codes of the
// transposed copy, so no value passes through shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/quantize_launch.hpp"
#include "gpu/quantize_slots.hpp"
#include "gpu/quantize_vectors.hpp"

namespace quantkernels::gpu {

inline constexpr int patch_rows = 8;
/// A strip of a tile is this many patches wide, so that a wave reads whole cache lines.
inline constexpr int strip_patches = 8;
inline constexpr int max_tile_blocks = 512;

using TileSlots = BlockSlots<max_tile_blocks>;

struct TileParameters {
  std::int64_t first_block = 0;
  int threads;
  bool writes_rows;     ///< The first output's codes are adjacent along the rows.
  bool writes_columns;  ///< The last output's are adjacent down the columns.
  Pass<2> pass;
};

template <class Config>
inline constexpr int strip_threads = Config::rows / patch_rows * strip_patches;

template <class Config>
inline constexpr int strip_columns = strip_patches * RealVector<typename Config::Input>::size;

template <class Config>
class Patch {
 public:
  using Input = typename Config::Input;
  using Output = typename Config::Output;
  using Vector = RealVector<Input>;
  using RowCodes = Words<Vector::size / 4>;

  QK_DEVICE explicit Patch(const Tile& tile)
      : row_(thread_index() % strip_threads<Config> / strip_patches * patch_rows),
        column_(thread_index() / strip_threads<Config> * strip_columns<Config> +
                thread_index() % strip_patches * Vector::size),
        rows_(column_ < tile.columns ? tile.rows - row_ : 0) {}

  QK_DEVICE bool exists() const { return rows_ > 0; }

  QK_DEVICE void load(const void* input, const Tiling& tiling, const Tile& tile) {
    const std::int64_t stride = tiling.rows.strides.real;
    const Input* line =
        static_cast<const Input*>(input) + tile.origin.real + row_ * stride + column_;
    QK_UNROLL
    for (int row = 0; row < patch_rows; ++row, line += stride) {
      real_[row] = Vector::load_if(row < rows_, line);
    }
  }

  QK_DEVICE void measure(const TiledOutput& output, TileSlots& slots) const {
    if (!exists() || !output.scaling.needs_amax()) return;
    const Blocks blocks = blocks_in(output.tiling);
    if (blocks.row_step != 0) {
      QK_UNROLL
      for (int row = 0; row < patch_rows; ++row) {
        if (row < rows_)
          slots.raise(blocks.first + row * blocks.row_step, real_[row].magnitudes().largest());
      }
    } else if (const Vector largest = largest_magnitudes(real_); blocks.is_per_column) {
      QK_UNROLL
      for (int column = 0; column < Vector::size; ++column) {
        slots.raise(blocks.first + column, bits_of(largest[column]));
      }
    } else {
      slots.raise(blocks.first, largest.largest());
    }
  }

  /// Gives each row's codes to `take(row, codes)`.
  template <class Take>
  QK_DEVICE void encode_rows(const Tiling& tiling, CastOptions cast, const TileSlots& slots,
                             const Take& take) const {
    const Blocks blocks = blocks_in(tiling);
    const int step = blocks.is_per_column ? 1 : blocks.row_step;
    const int lines = blocks.is_per_column ? Vector::size : rows_;
    float multipliers[patch_rows];
    QK_UNROLL
    for (int line = 0; line < patch_rows; ++line) {
      multipliers[line] = slots.multiplier(blocks.first + (line < lines ? line * step : 0));
    }
    QK_UNROLL
    for (int row = 0; row < patch_rows; ++row) {
      take(row, encode<Output, Vector::size>(cast, [&](int column) {
             return real_[row][column] *
                    (blocks.is_per_column ? multipliers[column] : multipliers[row]);
           }));
    }
  }

  /// A function that stores each row's codes in turn.
  QK_DEVICE auto row_writer(const TiledOutput& output, std::int64_t origin) const {
    const std::int64_t stride = output.tiling.rows.strides.code;
    auto* const first = static_cast<std::uint8_t*>(output.codes) + origin + row_ * stride + column_;
    return [first, stride, rows = rows_](int row, const RowCodes& codes) {
      if (row < rows) store_words(first + row * stride, codes);
    };
  }

  QK_DEVICE void store_columns(const RowCodes (&codes)[patch_rows], const TiledOutput& output,
                               std::int64_t origin) const {
    const std::int64_t stride = output.tiling.columns.strides.code;
    auto* line = static_cast<std::uint8_t*>(output.codes) + origin + column_ * stride + row_;
    const bool is_whole =
        rows_ >= patch_rows && is_aligned(line, patch_rows) && stride % patch_rows == 0;
    QK_UNROLL
    for (int column = 0; column < Vector::size; ++column, line += stride) {
      const auto half = [&](int row) {
        const auto word = [&](int down) { return codes[row + down].at[column / 4]; };
        return gather_bytes(column % 4, word(0), word(1), word(2), word(3));
      };
      if (is_whole) {
        store_words<2>(line, {{half(0), half(4)}});
      } else {
        store_bytes(line, std::uint64_t{half(4)} << 32U | half(0));
      }
    }
  }

 private:
  /// The slots of a patch: one, one for each row, or one for each column.
  struct Blocks {
    int first;
    int row_step;
    bool is_per_column;
  };

  QK_DEVICE Blocks blocks_in(const Tiling& tiling) const {
    const auto block_of = [](unsigned place, const Cut& cut) -> int {
      return cut.blocks_per_tile == 1 ? 0 : place / static_cast<unsigned>(cut.block_in_tile);
    };
    const auto is_per_line = [](const Cut& cut) {
      return cut.block_in_tile == 1 && cut.blocks_per_tile > 1;
    };
    const int per_row = tiling.columns.blocks_per_tile;
    return {block_of(row_, tiling.rows) * per_row + block_of(column_, tiling.columns),
            is_per_line(tiling.rows) ? per_row : 0, is_per_line(tiling.columns)};
  }

  QK_DEVICE void store_bytes(std::uint8_t* line, std::uint64_t codes) const {
#pragma unroll 1
    for (int row = 0; row < patch_rows && row < rows_; ++row, codes >>= 8U) {
      line[row] = static_cast<std::uint8_t>(codes);
    }
  }

  int row_;
  int column_;
  int rows_;  ///< From the patch's first to the tile's end; not positive outside the tile.
  Vector real_[patch_rows]{};
};

/// The bound of 1024 threads holds each to 64 registers, so that several tiles are in flight.
template <class Config, bool may_scale_twice>
__global__ void __launch_bounds__(1024) quantize_tiles(const TileParameters parameters) {
  __shared__ TileSlots slots[2];
  const Pass<2>& pass = parameters.pass;
  const TiledOutput& first = pass.outputs[0];
  const TiledOutput& second = pass.outputs[1];
  const bool scales_twice = may_scale_twice && pass.output_count == 2 && !second.repeats_previous;
  slots[0].clear(first.tiling, parameters.threads);
  if (scales_twice) slots[1].clear(second.tiling, parameters.threads);
  join_stream();

  // Measuring backward leaves the start in the cache for the pass that follows.
  const std::int64_t place = parameters.first_block + block_index();
  const std::int64_t index = pass.only_measures() ? pass.tiles() - 1 - place : place;
  const Tile tile = first.tiling.tile(index);
  Patch<Config> patch(tile);
  patch.load(pass.source.input, first.tiling, tile);
  // Where each output's tile lies waits in shared memory, as the registers are full.
  __shared__ std::int64_t code_offsets[2];
  __shared__ std::int64_t scale_offsets[2];
  if (const int which = thread_index(); which < pass.output_count) {
    const Offsets origin =
        which == 0 ? tile.origin : second.tiling.template tile<false>(index).origin;
    code_offsets[which] = origin.code;
    scale_offsets[which] = origin.scale;
  }
  const auto scales_of = [&](int which) {
    return Tile{tile.rows, tile.columns, {.scale = scale_offsets[which]}};
  };
  block_barrier();

  patch.measure(first, slots[0]);
  if (scales_twice) patch.measure(second, slots[1]);
  block_barrier();
  slots[0].settle(first, scales_of(0), thread_index(), parameters.threads);
  // From the other end of the block, so that the two overlap.
  if (scales_twice)
    slots[1].settle(second, scales_of(1), parameters.threads - 1 - thread_index(),
                    parameters.threads);
  if (pass.only_measures()) return;
  block_barrier();

  if (!patch.exists()) return;
  // The values are needed again, so there are no registers to keep these codes in.
  if (scales_twice)
    patch.encode_rows(first.tiling, pass.cast, slots[0], patch.row_writer(first, code_offsets[0]));
  const int which = scales_twice ? 1 : 0;
  typename Patch<Config>::RowCodes codes[patch_rows];
  patch.encode_rows(pass.outputs[which].tiling, pass.cast, slots[which],
                    [&](int row, const auto& of_row) { codes[row] = of_row; });
  if (parameters.writes_rows && !scales_twice) {
    const auto write = patch.row_writer(first, code_offsets[0]);
    QK_UNROLL
    for (int row = 0; row < patch_rows; ++row) write(row, codes[row]);
  }
  const int last = pass.output_count - 1;
  if (parameters.writes_columns) patch.store_columns(codes, pass.outputs[last], code_offsets[last]);
}

/// A tile has `Config::rows` rows and as many columns, or up to `Config::columns` for a wide block.
template <class Config, class TileProblem>
struct Tiles {
  using Problem = TileProblem;
  using Target = typename Config::Target;
  static constexpr int input_bytes = sizeof(typename Config::Input);
  static constexpr int vector_size = Patch<Config>::Vector::size;
  static_assert(Config::rows % 64 == 0 && Config::columns % 64 == 0);
  static_assert(Config::rows <= Config::columns && Config::rows * Config::columns <= 32768);

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    if (problem.source.activation != Activation::none) {
      return refuse("this instance does not apply an activation");
    }
    const QuantizedOutput& first = problem.outputs().front();
    if (const Refusal why = check_vectors("input", problem.source.input, input_bytes, vector_size,
                                          first.layout, &Offsets::real))
      return why;
    const TileShape shape = shape_of(problem);
    for (const QuantizedOutput& output : problem.outputs()) {
      if (const Refusal why = check_blocks(output.layout, shape)) return why;
    }
    if (problem.output_count == 2) {
      if (!problem.outputs().back().layout.has_flipped_codes()) {
        return refuse("transposed must have adjacent elements along its last axis");
      }
      if (!outputs_share_tiles(problem, shape)) {
        return refuse("with a transposed copy, each block must divide {} or be a multiple of it",
                      Config::rows);
      }
    }
    if (!writes_rows(problem)) return {};
    return check_vectors("output", first.codes, 1, vector_size, first.layout, &Offsets::code);
  }

  static double cost(const Problem& problem, const DeviceProperties&) {
    const TileShape shape = shape_of(problem);
    const BlockLayout& layout = problem.layout();
    const std::int64_t rows =
        layout.is_packed() ? std::min(layout.rows.size, layout.rows.block) : layout.rows.size;
    const double used =
        std::min(1.0, 2.0 * static_cast<double>(rows + 1) / Config::rows) *
        std::min(1.0, 2.0 * static_cast<double>(layout.columns.size + 1) / strip_columns<Config>);
    const bool measures_first = std::ranges::any_of(
        problem.outputs(),
        [&](const QuantizedOutput& output) { return needs_measuring(output, shape); });
    return passes_cost(problem, measures_first, 0.8 * used);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties&) {
    return amax_workspace_bytes(problem);
  }

  static void run(const Problem& problem, const Launch& call) {
    const auto run_pass = [&](const Pass<2>& pass) {
      const int strips = ceil_div(pass.outputs[0].tiling.columns.extent, strip_columns<Config>);
      TileParameters parameters{
          .threads = strips * strip_threads<Config>,
          .writes_rows = writes_rows(problem),
          .writes_columns = problem.outputs().back().layout.has_flipped_codes(),
          .pass = pass};
      launch_blocks<Target, quantize_tiles<Config, std::is_same_v<Problem, QuantizeProblem>>>(
          pass.tiles(), parameters.threads, call, parameters);
    };
    with_amax<Target, Config>(problem, call, [&](const Scaling& multiply) {
      run_passes<2>(problem, problem.outputs(), shape_of(problem), multiply,
                    backend<Target, Config>(call, run_pass));
    });
  }

 private:
  static bool writes_rows(const Problem& problem) {
    return problem.output_count == 2 || !problem.layout().has_flipped_codes();
  }

  static TileShape shape_of(const Problem& problem) {
    const QuantizedOutput& output = problem.outputs().front();
    const bool needs_width = problem.output_count == 1 &&
                             needs_measuring(output, {Config::rows, Config::rows}) &&
                             !needs_measuring(output, {Config::rows, Config::columns});
    return {Config::rows, needs_width ? Config::columns : Config::rows};
  }

  /// A patch must lie in one block, in one for each row, or in one for each column.
  static Refusal check_blocks(const BlockLayout& layout, TileShape shape) {
    const auto per_tile = [](const BlockedAxis& axis, int extent) {
      return std::clamp<std::int64_t>(std::min(extent / axis.block, axis.blocks), 1, extent);
    };
    const std::int64_t down = layout.is_packed() ? 1 : per_tile(layout.rows, shape.rows);
    const std::int64_t across = per_tile(layout.columns, shape.columns);
    const bool is_per_row = down > 1 && layout.rows.block == 1;
    const bool is_per_column = layout.columns.block == 1;
    const bool rows_fit = down == 1 || is_per_row || layout.rows.block % patch_rows == 0;
    const bool columns_fit = is_per_column ? !is_per_row : layout.columns.block % vector_size == 0;
    if (rows_fit && columns_fit && down * across <= max_tile_blocks) return {};
    return refuse(
        "the blocks are {} x {}, and this instance needs sides of 1 or multiples of 8, with at "
        "most {} blocks to a tile",
        layout.rows.block, layout.columns.block, max_tile_blocks);
  }
};

template <class Config>
using QuantizeTiles = Tiles<Config, QuantizeProblem>;
template <class Config>
using QuantMaxTiles = Tiles<Config, QuantMaxProblem>;

}  // namespace quantkernels::gpu
