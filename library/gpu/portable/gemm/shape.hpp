// The sizes of one portable GEMM kernel, and what it keeps in shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/common/gemm_tiles.hpp"
#include "gpu/portable/gemm/copy.hpp"
#include "gpu/portable/gemm/host.hpp"
#include "gpu/portable/wave_tile.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

/// Promotion accumulates each 128 of K apart, scales it and adds it in fp32. That serves scales
/// which change along K, and keeps the error of a long sum from growing.
enum class Accumulation : std::uint8_t {
  in_place,
  block_scaled,  ///< b has one scale for all of a wave's columns.
  fully_scaled,  ///< It may have one for each.
};

/// What a kernel's code depends on. Many instances have the same.
template <class Target, class AInput, class BInput, class InstructionType,
          Accumulation accumulation, int tile_rows, int tile_columns, int tile_k, int waves_down,
          int waves_across, int stage_count>
struct TileShape {
  using Instruction = InstructionType;
  using Element = Instruction::Element;
  static constexpr bool promotes = accumulation != Accumulation::in_place;
  static constexpr bool scales_columns = accumulation == Accumulation::fully_scaled;
  using Sum = std::conditional_t<promotes, float, SumOf<Element>>;
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
  static constexpr int block_k = tile_k;
  static constexpr int stages = stage_count;
  static constexpr int wave_rows = rows / waves_down;
  static constexpr int wave_columns = columns / waves_across;
  static constexpr int threads = waves_down * waves_across * Instruction::wave_size;

  using MmaTile = WaveTile<Instruction, wave_rows, wave_columns>;
  using AccTile = WaveTile<Instruction, wave_rows, wave_columns, Sum>;
  using ASlice = Instruction::template Slice<typename Instruction::A>;
  using BSlice = Instruction::template Slice<typename Instruction::B>;
  using ATile = OperandTile<AInput, Element, rows, block_k>;
  using BTile = OperandTile<BInput, typename Instruction::B::Element, columns, block_k>;
  static constexpr bool converts = BTile::widens;
  using ACopy = ChunkCopy<ATile, threads>;
  using BCopy = ChunkCopy<BTile, threads>;
  using Schedule = TileSchedule<rows, columns, (Target::chiplets > 1)>;

  /// A warp tile is `mma_rows` MMAs high, and a k-block is read in `slices`.
  static constexpr int mma_rows = AccTile::down;
  static constexpr int slices = ATile::row_chunks / slice_chunks<Instruction>;

  /// Then each MMA row is promoted while the next is multiplied, with no branch between them.
  static constexpr bool promotes_each_k_block = promotes && block_k == gemm_scale_block;

  struct Stage {
    ATile a;
    BTile b;
  };

  struct Scales {
    float a[rows];
    float b[columns];
  };

  struct Operands {
    Stage pipeline[stages];
  };

  /// Where the scales' LDS alone would keep out a second block, they stay in registers. Those of
  /// every column would spill.
  static constexpr bool shuffles_scales =
      promotes_each_k_block && !scales_columns && Target::wave_size == 64 && wave_rows == 64 &&
      wave_columns == 64 && 2 * sizeof(Operands) == Target::shared_bytes;

  struct ScaledOperands : Operands {
    Scales scales[2];  ///< Of the even and the odd k-blocks.
  };

  /// The epilogue's staging tile: one MMA row of each wave.
  struct alignas(16) Results {
    /// Padding puts the same column of eight rows in different banks.
    static constexpr int pitch = columns + 16 / sizeof(Sum);
    Sum acc[waves_down * Instruction::m][pitch];
    float row_scales[rows];
  };

  union Shared {
    std::conditional_t<promotes && !shuffles_scales, ScaledOperands, Operands> operands;
    Results results;
  };

 private:
  static constexpr bool is_amd = Target::is_amd;
  static constexpr int b_registers = AccTile::across * sizeof(BSlice) / 4;
  /// With one slice to a scale block, each MMA row is promoted as soon as it is multiplied.
  static constexpr int block_registers =
      sizeof(MmaTile) / 4 / (slices == 1 && promotes_each_k_block ? mma_rows : 1) +
      (scales_columns ? AccTile::lane_columns : 0);
  /// Accumulators, fragments, chunks in flight, and a guess for conversions and addresses.
  static constexpr int least_registers =
      (sizeof(AccTile) + mma_rows * sizeof(ASlice)) / 4 + b_registers +
      (promotes ? block_registers : 0) + (ACopy::is_async ? 0 : 4 * ACopy::passes) +
      (BCopy::is_async ? 0 : 4 * BCopy::passes) + (BTile::widens ? 48 : 32) * (is_amd ? 1 : 2);

 public:
  /// With one slice, each turn of the loop would have to copy a second buffer of b to the first.
  /// Instead the last MMA row reloads each fragment after using it.
  static constexpr bool reloads_b_in_place =
      Target::wave_size == 64 && slices == 1 && mma_rows > 1 && stages > 1;
  /// Whether b's fragments are double-buffered. Not with promotion on NVIDIA, whose compiler takes
  /// any spare registers to overlap that.
  static constexpr bool double_buffers_b = !reloads_b_in_place && (is_amd || !promotes) &&
                                           b_registers <= 32 &&
                                           least_registers + b_registers <= 240;

  static constexpr int resident_blocks = gemm::resident_blocks<Target>(
      threads, std::clamp(least_registers + (double_buffers_b ? b_registers : 0), 128, 256),
      sizeof(Shared));

  /// The second of the launch bounds. AMD's counts the waves on each of four SIMDs, and with two
  /// the compiler keeps the accumulators in VGPRs.
  static constexpr int least_occupancy = is_amd ? 2 : resident_blocks;

  static_assert(Instruction::wave_size == Target::wave_size);
  static_assert(sizeof(Shared) <= Target::shared_bytes, "the tiles must fit in shared memory");
  static_assert((sizeof(AccTile) + (promotes ? sizeof(MmaTile) : 0)) / 4 <= 128,
                "a thread's sums must fit in 128 registers, with those of a block");
  static_assert(!shuffles_scales || resident_blocks == 2);
  static_assert(stages >= 2 || !has_async_copy, "a copy needs a stage to land in");
  static_assert(slices >= 1 && gemm_scale_block % block_k == 0,
                "a step has one scale for each row");
  static_assert(gemm_scale_block % wave_columns == 0,
                "a wave's columns lie in one block of scales");
  static_assert(rows <= threads && columns <= threads, "a thread copies one scale of each operand");

  QK_DEVICE static int wave_row() {
    return thread_index() / Instruction::wave_size / waves_across * wave_rows;
  }
  QK_DEVICE static int wave_column() {
    return thread_index() / Instruction::wave_size % waves_across * wave_columns;
  }
};

}  // namespace quantkernels::gpu::portable::gemm
