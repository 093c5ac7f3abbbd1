// What a GEMM's warps share: their roles, the kernel's parameters, and shared memory.
#pragma once

#include <algorithm>

#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/async/tma.hpp"
#include "gpu/hopper/gemm/layout.hpp"
#include "gpu/hopper/wgmma/mma.hpp"

namespace quantkernels::gpu::hopper::gemm {

inline constexpr int queued_works = 4;

/// The first warpgroup is the producer, and the others are consumers. Per-tensor and per-channel
/// instances have the same shape, and so the same kernel.
template <class TypeOfA, class TypeOfB, Form form, int rows, int columns, int step,
          Accumulation how>
struct TileShape {
  using A = TypeOfA;
  using B = TypeOfB;
  using Sum = std::conditional_t<how == Accumulation::in_place, SumOf<A>, float>;
  static constexpr Tile tile{form,
                             rows,
                             columns,
                             step,
                             sizeof(A),
                             how,
                             bits_of_type<B> < bits_of_type<A> ? bits_of_type<B> : 0};
  static constexpr int consumers = tile.consumers();
  static constexpr int strips = tile.strips();
  static constexpr bool has_block_scales = tile.has_block_scales();

  static constexpr int threads = (1 + consumers) * warpgroup_size;
  static constexpr int producer_registers = 40;
  /// A multiprocessor has 512 for each lane of a warpgroup, which come in eights.
  static constexpr int block_registers =
      512 / (tile.resident_blocks() * (1 + consumers)) / 8 * 8 * (1 + consumers);
  static constexpr int consumer_registers =
      (block_registers - producer_registers) / consumers / 8 * 8;

  /// For a narrower b: whether the widened weights are scaled, and how much of K has one scale.
  static constexpr bool folds_scales = how == Accumulation::folded;
  static constexpr int scale_k = !folds_scales ? tile.block_k() : std::is_same_v<B, E2M1> ? 16 : 32;
  static constexpr int window_k = 4 * scale_k;
  /// A code less its zero point would not fit in 8 bits.
  static constexpr bool has_zero_points =
      tile.scales_weights() && is_half<A> && traits_of<B>.kind == FormatKind::integer;

  /// One panel of each. A 4-bit B stands for a byte.
  using ATile = SharedTile<A, rows, panel_row_bytes / sizeof(A)>;
  using BTile = SharedTile<B, columns, tile.b_row_bytes() / sizeof(B)>;

  /// A consumer's part of the tile. A thread's `(i, j)` has j along the free axis.
  template <class Value>
  using Strips = Accumulator<tile.free_size(), Value>[strips];

  // One thread cannot issue both operands' copies as fast as a small tile uses them.
  using BLoader = Role<0, 1>::ByLane<1>;  ///< It also runs the scheduler.
  using ALoader = Role<1, 1>::ByLane<1>;
  using ScaleWarps = Role<2, 2>;
  using Consumers = Role<warpgroup_warps, consumers * warpgroup_warps>;

  static_assert(!has_block_scales || tile.block_k() == gemm_scale_block,
                "each stage carries one scale of a row, so a k-block must be one block of scales");
  static_assert(tile.is_upright() || (strips + (tile.sums_in_place() ? 0 : 1)) * rows / 2 +
                                             (has_block_scales ? rows / 4 : 0) <=
                                         consumer_registers - 8,
                "the tile has too many rows for a consumer's registers");
  static_assert(tile.free_size() % 16 == 0, "the epilogue takes 16 at a time");
  static_assert(!tile.is_upright() || (how == Accumulation::block_scaled && strips == 1));
};

/// Maps for a tile, or for a block's part of a multicast. TMA is several times slower on rows out
/// of bounds, and a group may need only a few, so a second map has fewer rows.
struct OperandMaps {
  CUtensorMap whole;
  CUtensorMap remainder;
};

struct OperandCopies {
  int rows;  ///< Of `whole`
  int remainder_rows;
};

struct OutMaps {
  CUtensorMap whole;
  CUtensorMap eight_rows;
};

/// A narrower b's scales or zero points, with what would cost the main loop a few instructions.
struct WeightTable : MatrixScales {
  WeightTable(const MatrixScales& source, int window_k, int block_k)
      : MatrixScales(source),
        entry_bytes(size_of(type)),
        window_bytes((window_k >> k_shift) * k_stride * entry_bytes),
        advance_bytes((std::max(window_k, block_k) >> k_shift) * k_stride * entry_bytes) {}

  int entry_bytes;
  /// From an entry to the one a window on, and an `advance` on. See QuadTable.
  std::int64_t window_bytes, advance_bytes;
};

struct Parameters {
  OperandMaps a_maps, b_maps;
  OutMaps out_maps;
  Schedule schedule;
  SharedLayout layout;
  OperandCopies a, b;
  int out_rows;    ///< Of a whole store
  bool streams_b;  ///< It is read once, and not worth a place in L2.
  bool has_out_map;
  bool is_nonlinear;
  GemmProblem problem;
  /// Where the main loop applies these, the problem's scales of b are its tensor scales.
  WeightTable weight_scales, weight_zero_points;
};

template <class Shape>
struct Barriers {
  using Consumers = typename Shape::Consumers;
  using ScaleWarps = typename Shape::ScaleWarps;
  using ScaleWarp = Role<ScaleWarps::first, 1, warp_size>;
  using Loaders = Together<typename Shape::ALoader, typename Shape::BLoader>;

  WorkQueue<Work, queued_works, typename Shape::BLoader,
            Together<typename Shape::ALoader, ScaleWarps, Consumers>>
      queue;
  Pipeline<max_stages,
           std::conditional_t<Shape::has_block_scales, Together<Loaders, ScaleWarp>, Loaders>,
           Consumers>
      operands;
  Pipeline<1,
           std::conditional_t<Shape::has_block_scales, ScaleWarp, Together<ScaleWarp, ScaleWarp>>,
           Consumers>
      epilogue;
  Barrier inboxes_free;
  Barrier inbox_full;

  /// By one thread of each consumer warp, as they take a while.
  QK_DEVICE void initialize(Cluster cluster, int warp) {
    QK_UNROLL for (int stage = 0; stage < max_stages; stage += Consumers::warps) {
      if (stage + warp < max_stages) operands.initialize_stage(stage + warp, cluster.plane());
    }
    if (warp < queued_works) queue.pipeline.initialize_stage(warp, 1);
    if (warp == Consumers::warps - 1) {
      epilogue.initialize();
      inboxes_free.initialize(cluster.splits * Consumers::arrivals);
      inbox_full.initialize(1);
    }
    publish_barriers();
  }
};

template <class Shape>
class Shared {
 public:
  static_assert(sizeof(Barriers<Shape>) <= barrier_bytes);

  QK_DEVICE explicit Shared(const SharedLayout& layout)
      : layout_(layout), first_(shared_address(&shared_storage<typename Shape::BTile>())) {}

  QK_DEVICE auto& barriers() const { return *at<Barriers<Shape>>(layout_.barriers); }
  QK_DEVICE auto operand_cursor() const {
    return Cursor<max_stages, UsedStages>(barriers().operands, UsedStages{layout_.stages});
  }

  /// Only the tiling's rows of these exist. An MMA may read past them, for results that nobody
  /// uses.
  QK_DEVICE auto& b(int stage) const {
    return *at<typename Shape::BTile>(stage * layout_.stage_bytes);
  }
  QK_DEVICE auto& a(int stage, int panel = 0) const {
    return *at<typename Shape::ATile>(stage * layout_.stage_bytes + layout_.a +
                                      panel * layout_.a_panel_bytes);
  }

  QK_DEVICE float* biases() const { return at<float>(layout_.biases); }
  QK_DEVICE float* b_scales(int stage = 0) const {
    return at<float>(layout_.scales + stage * layout_.scales_bytes);
  }
  QK_DEVICE float* a_scales(int stage = 0) const {
    return b_scales(stage) + SharedLayout::b_scale_count(Shape::tile);
  }

  QK_DEVICE void* staging(int consumer) const {
    return at<char>(layout_.staging + consumer * layout_.staging_bytes);
  }
  QK_DEVICE std::uint32_t inbox() const { return first_ + layout_.inbox; }

 private:
  template <class T>
  QK_DEVICE T* at(int offset) const {
    return static_cast<T*>(__cvta_shared_to_generic(first_ + offset));
  }

  const SharedLayout& layout_;
  std::uint32_t first_;
};

}  // namespace quantkernels::gpu::hopper::gemm
