// What follows from a GEMM tile: its warps, and its shared memory.
#pragma once

#include <cuda.h>

#include <algorithm>

#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/gemm/schedule.hpp"
#include "gpu/hopper/wgmma/wgmma.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// How each step's product joins the sums.
enum class Summing {
  in_place,      ///< Inside the instruction.
  promoted,      ///< In fp32, as Hopper's FP8 sum keeps only 14 bits.
  block_scaled,  ///< The same, times a scale per row of a and one for b.
  fully_scaled,  ///< The same, with a scale per row of b.
};

inline constexpr int step_bytes = 128;
inline constexpr int queued_works = 4;
inline constexpr int warp_rows = warpgroup_rows / warpgroup_warps;

/// The first warpgroup moves data, and each of the others computes a part of the tile.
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

  static constexpr int consumers = columns == 32 ? 1 : 2;
  static constexpr int consumer_warps = consumers * warpgroup_warps;
  static constexpr int threads = (1 + consumers) * warpgroup_size;

  /// The halves lie side by side if there are too few rows, or no registers for so wide a product.
  static constexpr bool halves_columns = rows == 64 || (how != Summing::in_place && columns > 192);
  static constexpr int own_columns = halves_columns ? columns / consumers : columns;
  static constexpr int own_rows = halves_columns ? rows : rows / consumers;
  static constexpr int strips = own_rows / warpgroup_rows;
  static constexpr int quad_rows = strips * thread_rows;

  static constexpr int first_row(int consumer) { return halves_columns ? 0 : consumer * own_rows; }
  static constexpr int first_column(int consumer) {
    return halves_columns ? consumer * own_columns : 0;
  }

  using ATile = SharedTile<A, rows, step_depth>;
  using BTile = SharedTile<B, columns, step_depth>;

  /// A piece of out for the copy engine. A consumer has boxes for all of its 16-bit results, so
  /// that it never waits for them to leave.
  static constexpr int box_row_bytes = own_columns % 64 == 0 ? 128 : 64;
  template <class Element>
  using OutBox = SharedTile<Element, warpgroup_rows, box_row_bytes / sizeof(Element)>;
  static constexpr int boxes = strips * own_columns / OutBox<Bf16>::columns;

  /// Half of them leave while the consumer fills the others.
  static constexpr int box_batches = boxes % 2 == 0 ? 2 : 1;
  static constexpr int batch_boxes = boxes / box_batches;

  /// The widest tile has no room for them all, and takes the rest from its last step's stage.
  static constexpr int borrowed_boxes = rows * columns > 128 * 192 ? 3 : 0;
  static constexpr int own_boxes = boxes - borrowed_boxes;

  static constexpr int stages =
      std::min(16, (216 * 1024 - consumers * own_boxes * OutBox<Bf16>::bytes) /
                       (ATile::bytes + BTile::bytes));

  /// Scales that span K are fetched a tile ahead, as a short K would not hide the wait.
  static constexpr int queued_factors = has_step_scales ? 1 : 2;

  static constexpr int b_scale_count = how == Summing::fully_scaled ? columns : consumers;
  static constexpr int b_scale_lanes = std::min(b_scale_count, warp_size);

  static_assert(rows == 64 || (rows == 128 && consumers == 2));
  static_assert(own_columns % OutBox<Bf16>::columns == 0 && columns <= 256);
  static_assert(how != Summing::block_scaled || gemm_scale_block % own_columns == 0,
                "one scale of b covers a warpgroup's columns");
};

template <class Shape>
struct StepScales {
  /// Each quad of threads finds its rows' scales together, for a single read.
  static constexpr int row_of(int index) {
    const int quad = index / Shape::quad_rows;
    const int own = index % Shape::quad_rows;
    return own / thread_rows * warpgroup_rows + quad / 8 * warp_rows + own % thread_rows * 8 +
           quad % 8;
  }

  alignas(16) float a[Shape::has_step_scales ? Shape::rows : 1];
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
  using Box = typename Shape::template OutBox<float>;
  struct Stage {
    typename Shape::ATile a;
    typename Shape::BTile b;
  };
  static_assert(Shape::consumers * Shape::borrowed_boxes * sizeof(Box) <= sizeof(Stage));

  Stage stages[Shape::stages];
  Box boxes[Shape::own_boxes * Shape::consumers];
  StepScales<Shape> scales[Shape::has_step_scales ? Shape::stages : 1];
  TileFactors<Shape> factors[Shape::queued_factors];

  WorkQueue<GemmWork, queued_works> queue;
  Ring<Shape::stages> step_ring;
  Ring<Shape::queued_factors> factor_ring;
  Ring<Shape::box_batches> box_ring;

  QK_DEVICE void initialize(int cluster_blocks) {
    constexpr int consumers = arrivals_of_warps(Shape::consumer_warps);
    queue.ring.initialize(1, consumers + arrivals_of_warps(Shape::has_step_scales ? 3 : 2));
    // The thread that starts the copies, and each lane that fetches scales.
    step_ring.initialize(1 + (Shape::has_step_scales ? warp_size + Shape::b_scale_lanes : 0),
                         cluster_blocks * consumers);
    factor_ring.initialize(warp_size, consumers);
    box_ring.initialize(consumers, arrivals_of_warps(1));
    publish_barriers();
  }

  /// One of a consumer's boxes, after a tile whose last step was in `slot`.
  template <class Element>
  QK_DEVICE auto& box(int consumer, int index, int slot) {
    index %= Shape::boxes;
    Box* first = index < Shape::borrowed_boxes
                     ? reinterpret_cast<Box*>(&stages[slot]) + index * Shape::consumers
                     : boxes + (index - Shape::borrowed_boxes) * Shape::consumers;
    return reinterpret_cast<typename Shape::template OutBox<Element>&>(first[consumer]);
  }
};

/// A block copies a tile, or its part of one that its cluster shares. The copy engine takes several
/// times as long over a row past the end as over a real one, so the last rows have their own map.
struct OperandMaps {
  CUtensorMap whole;
  CUtensorMap remainder;
  int rows;  ///< In a whole copy.
};

struct ClusterCopies {
  OperandMaps a, b;
  Cluster cluster;
};

struct GemmParameters {
  ClusterCopies copies[2];  ///< The second is for the cluster when it is turned.
  CUtensorMap out;
  /// With K split, out is the workspace, and holds each split's groups in turn.
  GemmProblem problem;
  GemmSchedule schedule;
  bool has_out_map;
  bool streams_b;  ///< It is read once, and too large to be worth a place in L2.
};

}  // namespace quantkernels::gpu::hopper::gemm
