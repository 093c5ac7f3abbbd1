// An instance's largest tile, and what follows from it on the host and the device alike.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/integers.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// How each k-block's MMA is added to the accumulators.
enum class Accumulation : std::uint8_t {
  in_place,      ///< By the MMA itself.
  promoted,      ///< In fp32, as Hopper's FP8 accumulator keeps only 14 bits.
  block_scaled,  ///< The same, times a scale per row of a and one for each block of b.
  fully_scaled,  ///< The same, with a scale per row of b.
  folded,        ///< By the MMA itself, from a narrower b that is scaled as it is widened.
};

/// wgmma has an axis of 64, and a free axis that takes any multiple of 8. The host chooses the
/// tile's size along the free one for each call.
enum class Form : std::uint8_t {
  /// The free axis has a's rows, the tokens. So a tile fits any batch.
  transposed,
  /// It has b's rows. A thread then reads 2 of a's block scales for each k-block, and not 32.
  upright,
};

/// What a row of a panel holds, the most that TMA swizzles.
inline constexpr int panel_row_bytes = 128;
inline constexpr int strip_size = 64;

struct Tile {
  Form form;
  int rows;
  int columns;
  int step;           ///< Along the free axis
  int operand_bytes;  ///< Of an element that is multiplied
  Accumulation accumulation;
  int weight_bits = 0;  ///< Of b's elements, if they are narrower

  bool operator==(const Tile&) const = default;

  constexpr bool is_upright() const { return form == Form::upright; }
  constexpr int free_size() const { return is_upright() ? columns : rows; }
  constexpr int fixed_size() const { return is_upright() ? rows : columns; }
  constexpr bool is_mixed() const { return weight_bits != 0; }

  constexpr bool sums_in_place() const {
    return accumulation == Accumulation::in_place || accumulation == Accumulation::folded;
  }
  /// Whether the main loop applies a narrower b's scales.
  constexpr bool scales_weights() const {
    return is_mixed() && accumulation != Accumulation::in_place;
  }

  /// The smallest MMA along the free axis. A narrower b has smaller tiles for fewer rows. ptxas
  /// cannot keep an MMA of 8 that stays in flight in the registers of the others' accumulators.
  constexpr int least_size() const {
    if (is_upright() || (is_mixed() && rows > 128)) return 64;
    return sums_in_place() && !is_mixed() ? 16 : step;
  }

  /// That of the MMA which covers so many rows.
  constexpr int size_for(int count) const { return std::max(round_up(count, step), least_size()); }

  /// A k-block is one panel of a, or two if that makes it a block of a narrower b's scales.
  constexpr int a_panels() const { return is_mixed() ? operand_bytes : 1; }
  constexpr int a_row_bytes() const { return a_panels() * panel_row_bytes; }
  constexpr int block_k() const { return a_row_bytes() / operand_bytes; }
  constexpr int b_row_bytes() const {
    return is_mixed() ? block_k() * weight_bits / 8 : panel_row_bytes;
  }
  constexpr bool has_block_scales() const {
    return accumulation == Accumulation::block_scaled || accumulation == Accumulation::fully_scaled;
  }

  /// The strips of 64 that each warpgroup takes of the fixed axis, and how many share it so.
  constexpr int strips() const { return fixed_size() == 4 * strip_size && !is_mixed() ? 2 : 1; }
  constexpr int consumers() const { return fixed_size() / strip_size / strips(); }

  /// The columns that share an entry of b's scales in shared memory.
  constexpr int scale_columns() const {
    return accumulation != Accumulation::block_scaled ? 1 : is_upright() ? step : strip_size;
  }

  /// How many blocks' registers fit in a multiprocessor. A few rows leave room for more consumers,
  /// which a narrower b needs to hide the latency of its widening.
  constexpr int resident_blocks() const {
    if (consumers() > 1) return 1;
    return is_mixed() && rows <= 32 ? 3 : 2;
  }

  /// Such a tile has a whole block of out's scales even after a gate, and each thread has gates
  /// beside their up values.
  constexpr bool can_fuse() const { return columns == 2 * gemm_scale_block && !is_mixed(); }

  /// Whether the kernel applies the problem's activation and quantises its result, so that no
  /// second kernel must.
  bool fuses(const GemmProblem& problem) const {
    const bool is_fnuz = problem.out_type == DType::e4m3fnuz || problem.out_type == DType::e5m2fnuz;
    const bool straddles_scales = accumulation == Accumulation::block_scaled &&
                                  problem.gate == GateLayout::first &&
                                  problem.out_columns() % strip_size != 0;
    const bool has_narrow_scales = problem.out_scales.k_shift != MatrixScales::usual_shift;
    return problem.has_nonlinear_epilogue() && can_fuse() &&
           problem.activation != Activation::gelu && !is_fnuz && !straddles_scales &&
           !has_narrow_scales;
  }
};

}  // namespace quantkernels::gpu::hopper::gemm
