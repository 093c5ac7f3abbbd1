// The sizes of one mixed-input GEMM kernel, and what it keeps in shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/common/gemm_tiles.hpp"
#include "gpu/portable/gemm/copy.hpp"
#include "gpu/portable/gemm/host.hpp"
#include "gpu/portable/wave_tile.hpp"

namespace quantkernels::gpu::portable::mixed_gemm {

/// What a wave multiplies of each k-block.
inline constexpr int wave_k = 128;

/// The weights are the MMA's first operand, so its result is out's transpose. A lane then holds few
/// of b's rows, and needs few scales.
template <class Target, class AInput, class WeightType, class InstructionType, int tile_rows,
          int tile_columns, int tile_k, int waves_down, int waves_across, int stage_count>
struct TileShape {
  using Instruction = InstructionType;
  using Element = Instruction::Element;
  using Weight = WeightType;
  using Sum = float;
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
  static constexpr int block_k = tile_k;
  static constexpr int stages = stage_count;
  static constexpr int waves_deep = block_k / wave_k;
  static constexpr int wave_rows = rows / waves_down;
  static constexpr int wave_columns = columns / waves_across;
  static constexpr int threads = waves_down * waves_across * waves_deep * Instruction::wave_size;
  static constexpr int weight_bits = bits_of_type<Weight>;
  static constexpr bool converts = true;
  /// So that a prepacked b works in the calls that Hopper's own kernels refuse.
  static constexpr bool takes_interleaved =
      weight_bits == 4 && Target::architecture == targets::Architecture::hopper;
  static constexpr bool has_zero_points = traits_of<Weight>.kind == FormatKind::integer;

  using AccTile = WaveTile<Instruction, wave_columns, wave_rows>;
  using Schedule = TileSchedule<rows, columns, (Target::chiplets > 1)>;
  static constexpr bool scales_a = !is_half<AInput>;
  /// The shortest block of scales. NVFP4's is 16.
  static constexpr int least_scale_k = weight_bits == 4 ? 16 : 32;

  /// One k-block. It is multiplied in steps of `scale_k`, each of which has its own scales.
  template <int step_k>
  struct Stage {
    static constexpr int scale_k = step_k;
    static constexpr int steps = wave_k / scale_k;
    /// The K of one load. Where four lanes share a row, two MMAs at once make it twice as wide.
    static constexpr int slice_k =
        Instruction::k * (Instruction::A::Layout::columns == 4 && scale_k > 16 ? 2 : 1);

    /// Rows that load together must begin in different banks. On NVIDIA each reads a whole slice.
    template <int bits>
    static constexpr int padding = Target::is_amd ? 1 : std::max(slice_k * bits / 128, 1);

    template <class T, int count, bool is_needed = true>
    using Table = std::conditional_t<is_needed, T[waves_deep][steps][count], T>;

    gemm::OperandTile<AInput, Element, rows, block_k, padding<16>> a;
    gemm::OperandTile<std::uint8_t, std::uint8_t, columns, block_k * weight_bits / 8,
                      padding<weight_bits>>
        b;
    Table<float, columns> b_scales;
    Table<std::uint32_t, columns, has_zero_points> b_offsets;
    Table<float, rows, scales_a> a_scales;
  };

  /// Every stage's tiles are copied alike.
  using ATile = decltype(Stage<wave_k>::a);
  using BTile = decltype(Stage<wave_k>::b);

  struct alignas(16) Results {
    /// Padding puts the rows that a wave writes at once in different banks.
    float sums[waves_deep][rows][columns + 8];
  };

  union Shared {
    Stage<least_scale_k> finest[stages];
    Stage<32> fine[stages];
    Stage<wave_k> coarse[stages];
    Results results;
  };

  static constexpr int resident_blocks =
      gemm::resident_blocks<Target>(threads, sizeof(AccTile) / 4 <= 16 ? 128 : 256, sizeof(Shared));
  static constexpr int least_occupancy = Target::is_amd ? 2 : resident_blocks;

  static_assert(Instruction::wave_size == Target::wave_size && Instruction::k <= 16);
  static_assert(sizeof(Shared) <= Target::shared_bytes, "the tiles must fit in shared memory");
  static_assert(stages >= 2 || !has_async_copy, "a copy needs a stage to land in");
  static_assert(std::max(rows, columns) * waves_deep <= threads,
                "a thread copies one row's scales");

  QK_DEVICE static int wave() { return thread_index() / Instruction::wave_size; }
  QK_DEVICE static int wave_column() { return wave() % waves_across * wave_columns; }
  QK_DEVICE static int wave_row() { return wave() / waves_across % waves_down * wave_rows; }
  QK_DEVICE static int wave_depth() {
    return waves_deep == 1 ? 0 : wave() / (waves_across * waves_down);
  }
};

}  // namespace quantkernels::gpu::portable::mixed_gemm
