// The sizes of one MX GEMM kernel, and what it keeps in shared memory.
#pragma once

#include <cstdint>

#include "gpu/arch/matrix_scaled_mfma.hpp"
#include "gpu/common/gemm_tiles.hpp"
#include "gpu/portable/gemm/host.hpp"
#include "gpu/portable/gemm/operand.hpp"
#include "gpu/portable/wave_tile.hpp"

namespace quantkernels::gpu::portable::mx_gemm {

template <class Target, class InstructionType, int tile_rows, int tile_columns, int tile_k,
          int waves_down, int waves_across>
struct TileShape {
  using Instruction = InstructionType;
  using Element = Instruction::Element;
  using Sum = float;
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
  static constexpr int block_k = tile_k;
  static constexpr int wave_rows = rows / waves_down;
  static constexpr int wave_columns = columns / waves_across;
  static constexpr int threads = waves_down * waves_across * Instruction::wave_size;
  static constexpr bool converts = false;

  using AccTile = WaveTile<Instruction, wave_rows, wave_columns>;
  using Schedule = TileSchedule<rows, columns, (Target::chiplets > 1)>;
  static constexpr int mma_rows = AccTile::down;

  /// A k-block is `steps` MMAs deep.
  static constexpr int steps = block_k / Instruction::k;
  static constexpr int row_scales = block_k / Instruction::scale_k;

  /// One k-block of an operand, as it is stored.
  template <class Fragment, int count>
  struct Operand {
    gemm::OperandTile<std::uint8_t, std::uint8_t, count, steps * Fragment::row_chunks * 16> codes;
    std::uint8_t scales[count][row_scales];
  };

  struct Stage {
    Operand<typename Instruction::A, rows> a;
    Operand<typename Instruction::B, columns> b;
  };
  using ATile = decltype(Stage::a.codes);
  using BTile = decltype(Stage::b.codes);
  static constexpr int weight_bits = 8 * BTile::k / block_k;

  /// For `gemm::store_tile`: one MMA row of each wave, padded against bank conflicts.
  struct alignas(16) Results {
    float acc[waves_down * Instruction::m][columns + 4];
    float row_scales[rows];
  };

  union Shared {
    Stage pipeline[2];
    Results results;
  };

  static constexpr int resident_blocks =
      gemm::resident_blocks<Target>(threads, sizeof(AccTile) / 4 <= 16 ? 128 : 256, sizeof(Shared));
  static constexpr int least_occupancy = 2;

  static_assert(sizeof(Shared) <= Target::shared_bytes, "the tiles must fit in shared memory");
  static_assert(rows <= threads, "a thread stages one row's scale");

  QK_DEVICE static int wave() { return thread_index() / Instruction::wave_size; }
  QK_DEVICE static int wave_row() { return wave() / waves_across * wave_rows; }
  QK_DEVICE static int wave_column() { return wave() % waves_across * wave_columns; }
};

}  // namespace quantkernels::gpu::portable::mx_gemm
