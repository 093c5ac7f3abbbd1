// The thread that follows a GEMM's schedule and loads its operands by TMA.
#pragma once

#include "gpu/hopper/gemm/shape.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// The blocks of a cluster that need the same tile of an operand.
struct Multicast {
  int own_place;
  unsigned mask;  ///< A bit for each block of the cluster.

  QK_DEVICE static Multicast of_a(Cluster cluster) {
    const unsigned all = (1U << cluster.blocks()) - 1;
    const unsigned row = cluster.rows == 1 ? all : all & 0b0101U;
    return {cluster.column_of(block_index()), row << cluster.row_of(block_index())};
  }

  QK_DEVICE static Multicast of_b(Cluster cluster) {
    const unsigned column = (1U << cluster.rows) - 1;
    return {cluster.row_of(block_index()),
            column << (cluster.column_of(block_index()) * cluster.rows)};
  }
};

/// A block's part of the multicast of one operand's tile. Omitted rows reach no stored result.
template <class Tile>
class TileLoader {
 public:
  /// `corner` is the tile's at the first k-block. `rows` may be more than the tile's, or none.
  QK_DEVICE TileLoader(const OperandMaps& maps, Multicast multicast, Corner corner, int rows,
                       bool is_streamed)
      : first_row_(multicast.own_place * maps.rows),
        receivers_(rows > first_row_ ? multicast.mask : 0),
        bytes_(min(max(rows, 0), Tile::rows) * Tile::row_bytes),
        map_(rows - first_row_ < maps.rows ? maps.remainder : maps.whole),
        corner_(corner),
        policy_(cache_policy(is_streamed)) {}

  /// The bytes that arrive for each k-block, from all blocks of the cluster.
  QK_DEVICE int bytes() const { return bytes_; }

  QK_DEVICE void load(Tile& tile, int k_block, Barrier& arrival) const {
    tma_multicast(tile.from_row(first_row_), receivers_, map_, corner_of(k_block), arrival,
                  policy_);
  }

  /// L2 stays coherent, so these prefetches are safe before the PDL wait.
  QK_DEVICE void prefetch_k_blocks(int k_blocks) const {
    if (receivers_ == 0) return;
#pragma unroll 1
    for (int k_block = 0; k_block < k_blocks; ++k_block) prefetch(map_, corner_of(k_block));
  }

 private:
  QK_DEVICE Corner corner_of(int k_block) const {
    return {corner_.column + k_block * Tile::columns, corner_.row + first_row_, corner_.second};
  }

  int first_row_;
  std::uint16_t receivers_;
  int bytes_;
  const CUtensorMap& map_;
  Corner corner_;
  CachePolicy policy_;
};

/// It publishes each work item to the other warps, so that only it runs the scheduler.
template <class Shape>
class OperandLoader {
 public:
  QK_DEVICE OperandLoader(const Parameters& parameters, SharedStorage<Shape>& shared)
      : parameters_(parameters),
        shared_(shared),
        works_(shared.queue.pipeline),
        operands_(shared.operand_pipeline) {}

  QK_DEVICE void run() {
    const Schedule& schedule = parameters_.schedule;
    const GemmProblem& problem = parameters_.problem;
    // The previous kernel may still be writing the groups' sizes. Without those, every block has a
    // first work item, which it can prepare before the PDL wait.
    bool before_pdl_wait = !problem.groups_differ();
    if (!before_pdl_wait) wait_to_begin();
    schedule.for_each<Shape>(problem, block_index(), [&](const Work& work, bool is_transposed) {
      load(work, parameters_.copies[is_transposed ? 1 : 0], before_pdl_wait);
      before_pdl_wait = false;
    });
    let_next_kernel_start();
    announce({});
    // A block stays until the others of its cluster have stopped signalling it.
    for (int stage = 0; schedule.cluster.blocks() > 1 && stage < Shape::stages; ++stage) {
      operands_.wait_until_empty();
      operands_.skip();
    }
  }

 private:
  QK_DEVICE static void wait_to_begin() {
    wait_for_cluster();
    wait_for_previous_kernel();
  }

  QK_DEVICE void announce(const Work& work) {
    shared_.queue.works[works_.wait_until_empty()] = work;
    works_.fill().arrive();
  }

  QK_DEVICE void load(const Work& work, const ClusterCopies& copies, bool before_pdl_wait) {
    const GemmProblem& problem = parameters_.problem;
    const auto corner_in = [&](const Matrices& operand, int row) {
      return Corner{work.first_k_block * Shape::block_k, row,
                    operand.group_stride != 0 ? work.group : 0};
    };
    // A group may end at any row, so the `remainder` map does not apply.
    const int rows = problem.has_group_offsets
                         ? round_up(work.row_end - work.first_row, Shape::rows)
                         : problem.m - work.first_row;
    const TileLoader<typename Shape::ATile> a(copies.a, Multicast::of_a(copies.cluster),
                                              corner_in(problem.a, work.first_row), rows, false);
    const TileLoader<typename Shape::BTile> b(copies.b, Multicast::of_b(copies.cluster),
                                              corner_in(problem.b, work.first_column),
                                              problem.n - work.first_column, parameters_.streams_b);
    if (before_pdl_wait) {
      // Enough to keep DRAM busy until this kernel may begin; more only delays the first k-block.
      const int k_blocks = min(512 / Shape::columns * copies.cluster.rows, 10);
      b.prefetch_k_blocks(min(work.k_blocks, k_blocks));
      wait_to_begin();
    }
    announce(work);
#pragma unroll 1
    for (int k_block = 0; k_block < work.k_blocks; ++k_block) {
      auto& tiles = shared_.stages[operands_.wait_until_empty()];
      Barrier& arrival = operands_.fill();
      b.load(tiles.b, k_block, arrival);
      a.load(tiles.a, k_block, arrival);
      arrival.arrive_expecting(a.bytes() + b.bytes());
    }
  }

  const Parameters& parameters_;
  SharedStorage<Shape>& shared_;
  Cursor<queued_works> works_;
  Cursor<Shape::stages> operands_;
};

}  // namespace quantkernels::gpu::hopper::gemm
