// What follows from a GEMM tile: its warps, and its shared memory.
#pragma once

#include <algorithm>

#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/async/tma.hpp"
#include "gpu/hopper/gemm/schedule.hpp"
#include "gpu/hopper/wgmma/mma.hpp"

namespace quantkernels::gpu::hopper::gemm {

inline constexpr int queued_works = 4;
inline constexpr int warp_rows = warpgroup_rows / warpgroup_warps;

/// The first warpgroup is the producer, and each consumer warpgroup computes a part of the tile.
/// Per-tensor and per-channel instances have the same shape, and so the same kernel.
template <class TypeOfA, class TypeOfB, int tile_rows, int tile_columns, int consumer_columns,
          Accumulation how>
struct TileShape {
  using A = TypeOfA;
  using B = TypeOfB;
  static constexpr int rows = tile_rows;
  static constexpr int columns = tile_columns;
  static constexpr Accumulation accumulation = how;
  static constexpr bool has_block_scales = how >= Accumulation::block_scaled;
  static constexpr int block_k = k_block_bytes / sizeof(A);
  using Sum = std::conditional_t<how == Accumulation::in_place, SumOf<A>, float>;

  static constexpr int consumers = columns == 32 ? 1 : 2;
  static constexpr int threads = (1 + consumers) * warpgroup_size;

  static constexpr int own_columns = consumer_columns;
  static constexpr bool halves_columns = rows == 64 || own_columns < columns;
  static constexpr int own_rows = halves_columns ? rows : rows / consumers;
  static constexpr int row_blocks = own_rows / warpgroup_rows;
  static constexpr int quad_rows = row_blocks * thread_rows;

  static constexpr int first_row(int consumer) { return halves_columns ? 0 : consumer * own_rows; }
  static constexpr int first_column(int consumer) {
    return halves_columns ? consumer * own_columns : 0;
  }

  using ATile = SharedTile<A, rows, block_k>;
  using BTile = SharedTile<B, columns, block_k>;

  /// Results wait in staging tiles for their TMA store. A consumer has enough for all of its 16-bit
  /// results, so that it never waits for a store.
  static constexpr int staging_row_bytes = own_columns % 64 == 0 ? 128 : 64;
  template <class Element>
  using StagingTile = SharedTile<Element, warpgroup_rows, staging_row_bytes / sizeof(Element)>;
  static constexpr int staging_tiles = row_blocks * own_columns / StagingTile<Bf16>::columns;

  /// Half of them leave while the consumer fills the others.
  static constexpr int staging_batches = staging_tiles % 2 == 0 ? 2 : 1;
  static constexpr int batch_tiles = staging_tiles / staging_batches;

  /// The widest tile has no room for them all, and takes the rest from its last k-block's stage.
  static constexpr int borrowed_tiles = rows * columns > 128 * 192 ? 3 : 0;
  static constexpr int own_tiles = staging_tiles - borrowed_tiles;

  static constexpr int stages =
      std::min(16, (216 * 1024 - consumers * own_tiles * StagingTile<Bf16>::bytes) /
                       (ATile::bytes + BTile::bytes));

  /// Epilogue scales are fetched a tile ahead, as a short K would not hide the wait.
  static constexpr int epilogue_stages = has_block_scales ? 1 : 2;

  static constexpr int b_scale_count = how == Accumulation::fully_scaled ? columns : consumers;
  static constexpr int b_scale_lanes = std::min(b_scale_count, warp_size);

  using LoadThread = Role<0, 1>::ByLane<1>;
  using StoreWarp = Role<1, 1>;
  using AScaleWarp = Role<2, has_block_scales ? 1 : 0>;
  using BScaleWarp = Role<3, has_block_scales ? 1 : 0>;
  /// Fetches the epilogue's scales and bias. With the two warps above taken, StoreWarp does that.
  using EpilogueWarp = Role<2, has_block_scales ? 0 : 1>;
  using Consumers = Role<warpgroup_warps, consumers * warpgroup_warps>;

  static_assert(own_rows * own_columns * consumers == rows * columns);
  static_assert(!has_block_scales || block_k == gemm_scale_block,
                "each stage carries one scale of a row, so a k-block must be one block of scales");
  static_assert(rows == 64 || (rows == 128 && consumers == 2));
  static_assert(own_columns % StagingTile<Bf16>::columns == 0 && columns <= 256);
  static_assert(how != Accumulation::block_scaled || gemm_scale_block % own_columns == 0,
                "one scale of b covers a warpgroup's columns");
};

template <class Shape>
struct BlockScales {
  /// Each quad of threads finds its rows' scales together, for a single read.
  static constexpr int row_of(int index) {
    const int quad = index / Shape::quad_rows;
    const int own = index % Shape::quad_rows;
    return own / thread_rows * warpgroup_rows + quad / 8 * warp_rows + own % thread_rows * 8 +
           quad % 8;
  }

  alignas(16) float a[Shape::has_block_scales ? Shape::rows : 1];
  alignas(8) float b[Shape::b_scale_count];
};

/// The scales and bias that the epilogue applies to a tile.
template <class Shape>
struct EpilogueScales {
  struct Column {
    float scale;
    float bias;  ///< For an int32 out, its bits.
  };

  alignas(16) Column columns[Shape::columns];
  float row_scales[Shape::rows];
};

template <class Shape>
struct SharedStorage {
  using LoadThread = typename Shape::LoadThread;
  using StoreWarp = typename Shape::StoreWarp;
  using AScaleWarp = typename Shape::AScaleWarp;
  using BScaleWarp = typename Shape::BScaleWarp;
  using EpilogueWarp = typename Shape::EpilogueWarp;
  using Consumers = typename Shape::Consumers;
  using Loaders = Together<LoadThread, typename AScaleWarp::template ByLane<warp_size>,
                           typename BScaleWarp::template ByLane<Shape::b_scale_lanes>>;
  using Staging = typename Shape::template StagingTile<float>;
  struct Stage {
    typename Shape::ATile a;
    typename Shape::BTile b;
  };
  static_assert(Shape::consumers * Shape::borrowed_tiles * sizeof(Staging) <= sizeof(Stage));

  Stage stages[Shape::stages];
  Staging staging_tiles[Shape::own_tiles * Shape::consumers];
  BlockScales<Shape> scales[Shape::has_block_scales ? Shape::stages : 1];
  EpilogueScales<Shape> epilogue_scales[Shape::epilogue_stages];

  WorkQueue<Work, queued_works, LoadThread,
            Together<StoreWarp, AScaleWarp, BScaleWarp, EpilogueWarp, Consumers>>
      queue;
  Pipeline<Shape::stages, Loaders, Consumers> operand_pipeline;
  Pipeline<Shape::epilogue_stages,
           typename std::conditional_t<Shape::has_block_scales, StoreWarp,
                                       EpilogueWarp>::template ByLane<warp_size>,
           Consumers>
      epilogue_pipeline;
  Pipeline<Shape::staging_batches, Consumers, StoreWarp> staging_pipeline;

  QK_DEVICE void initialize(int cluster_blocks) {
    queue.pipeline.initialize();
    operand_pipeline.initialize(cluster_blocks);
    epilogue_pipeline.initialize();
    staging_pipeline.initialize();
    publish_barriers();
  }

  /// One of a consumer's staging tiles, after a tile whose last k-block was in `stage`.
  template <class Element>
  QK_DEVICE auto& staged(int consumer, int index, int stage) {
    index %= Shape::staging_tiles;
    Staging* first = index < Shape::borrowed_tiles
                         ? reinterpret_cast<Staging*>(&stages[stage]) + index * Shape::consumers
                         : staging_tiles + (index - Shape::borrowed_tiles) * Shape::consumers;
    return reinterpret_cast<typename Shape::template StagingTile<Element>&>(first[consumer]);
  }
};

/// Maps for a tile, or for a block's part of a multicast. TMA is several times slower on rows out
/// of bounds, so the last rows have their own map.
struct OperandMaps {
  CUtensorMap whole;
  CUtensorMap remainder;
  int rows;  ///< In a whole copy.
};

struct ClusterCopies {
  OperandMaps a, b;
  Cluster cluster;
};

struct Parameters {
  ClusterCopies copies[2];  ///< The second is for the cluster when it is transposed.
  CUtensorMap out;
  /// With split-K, out is the workspace, and holds each split's groups in turn.
  GemmProblem problem;
  Schedule schedule;
  bool has_out_map;
  bool streams_b;  ///< It is read once, and too large to be worth a place in L2.
};

}  // namespace quantkernels::gpu::hopper::gemm
