// What follows from a GEMM tile: its warps, and its shared memory.
#pragma once

#include <cuda.h>

#include <algorithm>

#include "hopper/gemm_schedule.hpp"
#include "hopper/wgmma.hpp"

namespace quantkernels::hopper {

/// How each step's product joins the sums.
enum class Summing {
  in_place,      ///< Inside the instruction.
  promoted,      ///< In fp32, as Hopper's FP8 sum keeps only 14 bits.
  block_scaled,  ///< The same, times a scale per row of a and one for b.
  fully_scaled,  ///< The same, with a scale per row of b.
};

inline constexpr int step_bytes = 128;
inline constexpr int warp_rows = warpgroup_rows / warpgroup_warps;

/// The piece of out that a warp hands to the copy engine.
template <class Element>
using OutBox = SharedTile<Element, warp_rows, 64 / sizeof(Element)>;

/// The first warpgroup moves data, and the other two each compute half of the tile.
/// Instances that differ only in scales that span K have the same shape, and so the same kernel.
template <class TypeOfA, class TypeOfB, int tile_rows, int tile_columns, Summing how>
struct GemmShape {
  using A = TypeOfA;
  using B = TypeOfB;
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
  static constexpr Summing summing = how;
  static constexpr bool has_step_scales = how >= Summing::block_scaled;
  static constexpr int step_depth = step_bytes / sizeof(A);
  using Sum = std::conditional_t<how == Summing::in_place, SumOf<A>, float>;

  static constexpr int consumers = 2;
  static constexpr int consumer_warps = consumers * warpgroup_warps;
  static constexpr int threads = (1 + consumers) * warpgroup_size;

  /// The halves lie side by side if there are too few rows, or no registers for so wide a product.
  static constexpr bool halves_columns = rows == 64 || (how != Summing::in_place && columns > 192);
  static constexpr int own_columns = halves_columns ? columns / consumers : columns;
  static constexpr int own_rows = halves_columns ? rows : rows / consumers;
  static constexpr int strips = own_rows / warpgroup_rows;

  using ATile = SharedTile<A, rows, step_depth>;
  using BTile = SharedTile<B, columns, step_depth>;
  static constexpr int boxes_per_warp = has_step_scales ? 3 : 4;
  static constexpr int stages = std::min(12, 192 * 1024 / (ATile::bytes + BTile::bytes));

  static constexpr int b_scale_count = how == Summing::fully_scaled ? columns : consumers;

  static_assert(rows == 64 || rows == 128);
  static_assert(own_columns % OutBox<Bf16>::columns == 0 && columns <= 256);
  static_assert(how != Summing::block_scaled || gemm_scale_block % own_columns == 0,
                "one scale of b covers a warpgroup's columns");
};

template <class Shape>
struct StepScales {
  float a[Shape::has_step_scales ? Shape::rows : 1];
  alignas(8) float b[Shape::b_scale_count];
};

/// What turns a tile's sums into out.
template <class Shape>
struct TileFactors {
  struct Column {
    float scale;
    float bias;  ///< For an int32 out, its bits.
  };

  alignas(16) Column columns[Shape::columns];
  float row_scales[Shape::rows];
};

template <class Shape>
struct GemmShared {
  typename Shape::ATile a[Shape::stages];
  typename Shape::BTile b[Shape::stages];
  OutBox<float> boxes[Shape::consumer_warps][Shape::boxes_per_warp];
  StepScales<Shape> scales[Shape::has_step_scales ? Shape::stages : 1];
  TileFactors<Shape> factors;

  Ring<Shape::stages> step_ring;
  Ring<1> factor_ring;

  QK_DEVICE void initialize(int cluster_blocks) {
    // The thread that starts the copies, and each lane of the two warps that fetch scales.
    step_ring.initialize(1 + (Shape::has_step_scales ? 2 * warp_size : 0),
                         cluster_blocks * Shape::consumer_warps);
    factor_ring.initialize(warp_size, Shape::consumer_warps);
    fence_async_proxy();
  }
};

struct GemmParameters {
  CUtensorMap a, b, out;
  /// With K split, out is the workspace, and holds each split's groups in turn.
  GemmProblem problem;
  GemmSchedule schedule;
  bool has_out_map;
  bool streams_b;  ///< It is read once, and too large to be worth a place in L2.
};

}  // namespace quantkernels::hopper
