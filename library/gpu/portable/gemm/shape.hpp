// The sizes of one portable GEMM kernel, and what it keeps in shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/portable/gemm/copy.hpp"
#include "gpu/portable/gemm/schedule.hpp"
#include "gpu/portable/wave_tile.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::portable::gemm {

/// In blocks, each 128 of K is summed apart, scaled and added in fp32. That serves scales which
/// change along K, and keeps the error of a long sum from growing.
enum class GemmSumming : std::uint8_t {
  in_place,
  blocks,               ///< b has one scale for all of a wave's columns.
  blocks_with_columns,  ///< It may have one for each.
};

/// What a kernel's code depends on. Many instances have the same.
template <class Target, class AInput, class BInput, class InstructionType, GemmSumming summing,
          int tile_rows, int tile_columns, int tile_depth, int waves_down, int waves_across,
          int stage_count>
struct GemmShape {
  using Instruction = InstructionType;
  using Element = Instruction::Element;
  static constexpr bool in_blocks = summing != GemmSumming::in_place;
  static constexpr bool scales_columns = summing == GemmSumming::blocks_with_columns;
  using Sum = std::conditional_t<in_blocks, float, SumOf<Element>>;
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
  static constexpr int depth = tile_depth;
  static constexpr int stages = stage_count;
  static constexpr int wave_rows = rows / waves_down;
  static constexpr int wave_columns = columns / waves_across;
  static constexpr int threads = waves_down * waves_across * Instruction::wave_size;

  using Products = WaveTile<Instruction, wave_rows, wave_columns>;
  using Sums = WaveTile<Instruction, wave_rows, wave_columns, Sum>;
  using ASlice = Instruction::template Slice<typename Instruction::A>;
  using BSlice = Instruction::template Slice<typename Instruction::B>;
  using ATile = OperandTile<AInput, Element, rows, depth>;
  using BTile = OperandTile<BInput, typename Instruction::B::Element, columns, depth>;
  using ACopy = ChunkCopy<ATile, threads>;
  using BCopy = ChunkCopy<BTile, threads>;
  using Schedule = GemmSchedule<rows, columns, (Target::chiplets > 1)>;

  /// A wave's rows come in strips, each as high as the instruction, and a step's depth in slices.
  static constexpr int strips = Sums::down;
  static constexpr int slices = ATile::row_chunks / slice_chunks<Instruction>;

  /// Then each strip is scaled while the next is multiplied, with no branch between them.
  static constexpr bool is_step_a_block = in_blocks && depth == gemm_scale_block;

  struct Stage {
    ATile a;
    BTile b;
  };

  struct Scales {
    float a[rows];
    float b[columns];
  };

  struct Operands {
    Stage ring[stages];
  };
  struct ScaledOperands : Operands {
    Scales scales[2];  ///< Of the even and the odd steps.
  };

  /// One strip of each wave.
  struct alignas(16) Results {
    /// Padding puts the same column of eight rows in different banks.
    static constexpr int pitch = columns + 16 / sizeof(Sum);
    Sum sums[waves_down * Instruction::m][pitch];
    float row_scales[rows];
  };

  union Shared {
    std::conditional_t<in_blocks, ScaledOperands, Operands> operands;
    Results results;
  };

 private:
  static constexpr bool is_amd = Target::is_amd;
  static constexpr int b_registers = Sums::across * sizeof(BSlice) / 4;
  /// A block of one slice is scaled as soon as a strip of it is multiplied.
  static constexpr int block_registers =
      sizeof(Products) / 4 / (slices == 1 && is_step_a_block ? strips : 1) +
      (scales_columns ? Sums::lane_columns : 0);
  /// Sums, operands, chunks on their way, and a guess for conversions and addresses.
  static constexpr int least_registers =
      (sizeof(Sums) + strips * sizeof(ASlice)) / 4 + b_registers +
      (in_blocks ? block_registers : 0) + (ACopy::is_async ? 0 : 4 * ACopy::passes) +
      (BCopy::is_async ? 0 : 4 * BCopy::passes) + (BTile::widens ? 48 : 32) * (is_amd ? 1 : 2);

 public:
  /// Whether the next slice of b loads beside this one, and not in its place.
  /// NVIDIA's compiler takes any spare registers to overlap the scaling of blocks.
  static constexpr bool doubles_b =
      (is_amd || !in_blocks) && b_registers <= 32 && least_registers + b_registers <= 240;

  /// How many fit in a multiprocessor. NVIDIA's keeps 1 KiB for each, and RDNA's is a pair of
  /// compute units.
  static constexpr int resident_blocks = [] {
    constexpr int registers = std::clamp(least_registers + (doubles_b ? b_registers : 0), 128, 256);
    constexpr int reserved = is_amd ? 0 : 1024;
    constexpr int bytes = Target::shared_bytes * (is_amd && Target::wave_size == 32 ? 2 : 1);
    return std::max(1, std::min<int>((is_amd ? 131072 : 65536) / (registers * threads),
                                     (bytes + reserved) / (sizeof(Shared) + reserved)));
  }();

  /// The second of the launch bounds. AMD's counts the waves on each of four SIMDs, and with two
  /// the compiler keeps the sums in the registers that every instruction can reach.
  static constexpr int least_occupancy = is_amd ? 2 : resident_blocks;

  static_assert(Instruction::wave_size == Target::wave_size);
  static_assert(sizeof(Shared) <= Target::shared_bytes, "the tiles must fit in shared memory");
  static_assert((sizeof(Sums) + (in_blocks ? sizeof(Products) : 0)) / 4 <= 128,
                "a thread's sums must fit in 128 registers, with those of a block");
  static_assert(stages >= 2 || !has_async_copy, "a copy needs a stage to land in");
  static_assert(slices >= 1 && gemm_scale_block % depth == 0, "a step has one scale for each row");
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
