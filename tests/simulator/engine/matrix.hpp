// A matrix instruction, D = A B + C, run once for the whole wave.
#pragma once

#include <cstdint>

#include "engine/kernel.hpp"
#include "engine/numbers.hpp"

#pragma GCC visibility push(default)
namespace simulator {

/// Lane l has row l % size of A, and that column of B, C and D. Along the other axis, the groups of
/// `size` lanes take turns to hold a run of consecutive elements.
struct Shape {
  int size;
  int depth;
  int lanes;
  int operand_run;  ///< If it is the whole depth, each group must hold the same values.
  int sum_run;
};

constexpr Shape mfma(int size, int depth) {
  const int per_lane = size * depth / 64;
  return {size, depth, 64, per_lane < 16 ? per_lane : 16, 4};
}
inline constexpr Shape mfma_f64{16, 4, 64, 1, 1};
inline constexpr Shape wmma_gfx11{16, 16, 32, 16, 1};
inline constexpr Shape wmma_gfx12_halves{16, 16, 32, 4, 8};
inline constexpr Shape wmma_gfx12_bytes{16, 16, 32, 8, 8};

/// One lane's registers.
struct MatrixOperands {
  const void* a;
  const void* b;
  void* sums;
  Format a_format;
  Format b_format;
  /// e8m0 codes for the lane's row of A and column of B. Each group of lanes has those of one
  /// block.
  std::uint8_t a_scale = 127;
  std::uint8_t b_scale = 127;
};

/// matrix.cpp lists the shapes that exist.
template <Shape shape>
void multiply(WaveOperands wave);

/// gfx950's f8f6f4 instructions with MX scales.
template <Shape shape>
void multiply_scaled(WaveOperands wave);

}  // namespace simulator
#pragma GCC visibility pop
