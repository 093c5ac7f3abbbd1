// An instance's largest tile, and what follows from it on the host and the device alike.
#pragma once

#include <cstdint>

#include "problem/gemm.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// How each k-block's MMA is added to the accumulators.
enum class Accumulation : std::uint8_t {
  in_place,      ///< By the MMA itself.
  promoted,      ///< In fp32, as Hopper's FP8 accumulator keeps only 14 bits.
  block_scaled,  ///< The same, times a scale per row of a and one for each block of b.
  fully_scaled,  ///< The same, with a scale per row of b.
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

  /// A k-block is one panel of a, or two if that makes it a block of a narrower b's scales.
  constexpr int a_panels() const { return is_mixed() ? 2 : 1; }
  constexpr int a_row_bytes() const { return a_panels() * panel_row_bytes; }
  constexpr int block_k() const { return a_row_bytes() / operand_bytes; }
  constexpr int b_row_bytes() const {
    return is_mixed() ? block_k() * weight_bits / 8 : panel_row_bytes;
  }
  constexpr bool has_block_scales() const { return accumulation >= Accumulation::block_scaled; }

  /// The warpgroups that share the fixed axis, and the strips of 64 that each takes.
  constexpr int consumers() const { return fixed_size() == strip_size ? 1 : 2; }
  constexpr int strips() const { return fixed_size() / strip_size / consumers(); }

  /// The columns that share an entry of b's scales in shared memory.
  constexpr int scale_columns() const {
    return accumulation != Accumulation::block_scaled ? 1 : is_upright() ? step : strip_size;
  }

  /// The registers of two blocks fit in a multiprocessor if each has one consumer.
  constexpr int resident_blocks() const { return consumers() == 1 ? 2 : 1; }

  /// Such a tile has a whole block of out's scales even after a gate, and each thread has gates
  /// beside their up values.
  constexpr bool can_fuse() const { return columns == 2 * gemm_scale_block; }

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
