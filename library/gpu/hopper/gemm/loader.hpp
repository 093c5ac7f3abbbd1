// The two threads that load a GEMM's operands by TMA.
#pragma once

#include "gpu/hopper/gemm/shared.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// The blocks of a cluster that need the same tile of an operand.
struct Multicast {
  int own_place;
  unsigned mask;  ///< A bit for each block of the cluster.

  QK_DEVICE static Multicast of_a(Cluster cluster, int rank) {
    const int place = cluster.column_of(rank);
    const unsigned every_row = cluster.rows == 1 ? 0xFFU : cluster.rows == 2 ? 0x55U : 0x11U;
    return {place, (every_row & ((1U << cluster.plane()) - 1)) << (rank - place * cluster.rows)};
  }

  QK_DEVICE static Multicast of_b(Cluster cluster, int rank) {
    const int place = cluster.row_of(rank);
    return {place, ((1U << cluster.rows) - 1) << (rank - place)};
  }
};

/// Loads a block's part of one operand's tiles. Omitted rows reach no stored result.
template <class Shape, bool is_a>
class OperandLoader {
 public:
  QK_DEVICE OperandLoader(const Parameters& parameters, Shared<Shape> shared)
      : parameters_(parameters),
        shared_(shared),
        maps_(is_a ? parameters.a_maps : parameters.b_maps),
        copies_(is_a ? parameters.a : parameters.b),
        multicast_(is_a ? Multicast::of_a(parameters.schedule.cluster(), rank_in_cluster())
                        : Multicast::of_b(parameters.schedule.cluster(), rank_in_cluster())),
        cursor_(shared.operand_cursor()) {}

  /// What the block copies for each k-block of a work.
  struct Part {
    const CUtensorMap* map;
    Corner corner;  ///< At the first k-block
    bool exists;
    int arriving_bytes;  ///< From all the blocks
  };

  QK_DEVICE Part part_of(const Work& work) const {
    const GemmProblem& problem = parameters_.problem;
    const int columns = parameters_.schedule.tiling().columns;
    const int rows = is_a         ? work.rows
                     : is_gated() ? columns
                                  : clamped(problem.n - work.first_column, 0, columns);
    int whole = 0;
#pragma unroll 1
    while (rows - whole > copies_.remainder_rows) whole += copies_.rows;
    const int skipped = multicast_.own_place * copies_.rows;
    const int row = (is_a ? work.first_row : work.first_column) + skipped;
    // With a gate, a copy has a strip of gates and then their up values, from the map's last axis.
    return {.map = skipped < whole ? &maps_.whole : &maps_.remainder,
            .corner = {work.first_k_block * block_k, is_gated() ? row / 2 : row,
                       (is_a ? problem.a : problem.b).group_stride != 0 ? work.group : 0},
            .exists = skipped < rows,
            .arriving_bytes =
                (whole + (rows > whole ? copies_.remainder_rows : 0)) * panels * row_bytes};
  }

  /// Enough to keep DRAM busy until this kernel may begin; more only delays the first k-block. L2
  /// stays coherent, so this is safe before the PDL wait.
  QK_DEVICE void prefetch_first(Part part, int k_blocks) const {
    constexpr int rows = 384;
#pragma unroll 1
    for (int done = copies_.rows; part.exists && done <= rows && k_blocks-- > 0;
         done += copies_.rows) {
      prefetch(*part.map, part.corner);
      part.corner.column += block_k;
    }
  }

  QK_DEVICE void load(const Part& part, int k_blocks) {
    const CUtensorMap& map = *part.map;
    const bool is_multicast = __popc(multicast_.mask) > 1;
    const auto with = [&](auto... policy) {
      if (is_multicast) {
        for_each_k_block(part, k_blocks, [&](std::uint32_t to, Corner corner, Barrier& arrival) {
          tma_multicast(to, multicast_.mask, map, corner, arrival, policy...);
        });
      } else {
        for_each_k_block(part, k_blocks, [&](std::uint32_t to, Corner corner, Barrier& arrival) {
          tma_load(to, map, corner, arrival, policy...);
          if (!is_gated()) return;
          corner.row += strip_size;
          tma_load(to + 2 * strip_size * row_bytes, map, corner, arrival, policy...);
        });
      }
    };
    if (!part.exists)
      return for_each_k_block(part, k_blocks, [](std::uint32_t, Corner, Barrier&) {});
    if (!is_a && parameters_.streams_b) return with(evict_first());
    with();
  }

  /// A block must stay until the others of its plane have stopped signalling it.
  QK_DEVICE void wait_for_plane() {
    if (parameters_.schedule.cluster().plane() == 1) return;
#pragma unroll 1
    for (int stage = 0; stage < parameters_.layout.stages; ++stage) {
      cursor_.wait_until_empty();
      cursor_.skip();
    }
  }

 private:
  using Panel = std::conditional_t<is_a, typename Shape::ATile, typename Shape::BTile>;
  static constexpr int panels = is_a ? Shape::tile.a_panels() : 1;
  static constexpr int row_bytes = Panel::row_bytes;
  static constexpr int block_k = panels * Panel::columns;  ///< In the map's elements

  QK_DEVICE bool is_gated() const {
    return !is_a && Shape::tile.can_fuse() && parameters_.problem.is_gated();
  }

  template <class Copy>
  QK_DEVICE void for_each_k_block(const Part& part, int k_blocks, Copy copy) {
    const std::uint32_t first =
        (is_a ? shared_address(&shared_.a(0)) : shared_address(&shared_.b(0))) +
        multicast_.own_place * copies_.rows * row_bytes;
    Corner corner = part.corner;
#pragma unroll 1
    do {
      const int stage = cursor_.wait_until_empty();
      Barrier& arrival = cursor_.fill();
      const SharedLayout& layout = parameters_.layout;
      QK_UNROLL for (int panel = 0; panel < panels; ++panel) {
        copy(first + stage * layout.stage_bytes + panel * layout.a_panel_bytes, corner, arrival);
        corner.column += Panel::columns;
      }
      arrival.arrive_expecting(part.arriving_bytes);
    } while (--k_blocks > 0);
  }

  const Parameters& parameters_;
  Shared<Shape> shared_;
  const OperandMaps& maps_;
  const OperandCopies& copies_;
  Multicast multicast_;
  Cursor<max_stages, UsedStages> cursor_;
};

/// By one thread. It also publishes each work to the other warps, so that only it runs the
/// scheduler.
template <class Shape>
QK_DEVICE void load_b(const Parameters& parameters, Shared<Shape> shared) {
  const GemmProblem& problem = parameters.problem;
  OperandLoader<Shape, false> loader(parameters, shared);
  auto& queue = shared.barriers().queue;
  Cursor works(queue.pipeline);
  const auto announce = [&](const Work& work) {
    queue.works[works.wait_until_empty()] = work;
    works.fill().arrive();
  };
  // The previous kernel may still be writing the groups' sizes. Without those, every block has a
  // first work, which it can prepare before the PDL wait.
  constexpr bool takes_k_offsets = Shape::has_block_scales;
  bool before_pdl_wait = !problem.groups_differ() && !(takes_k_offsets && problem.has_k_offsets);
  if (!before_pdl_wait) {
    wait_for_cluster();
    wait_for_previous_kernel();
  }
  const auto load = [&](const Work& work) {
    if (before_pdl_wait) wait_for_cluster();
    announce(work);
    const auto part = loader.part_of(work);
    if (before_pdl_wait) {
      loader.prefetch_first(part, work.k_blocks);
      wait_for_previous_kernel();
      before_pdl_wait = false;
    }
    loader.load(part, work.k_blocks);
  };
  parameters.schedule.for_each<takes_k_offsets>(problem, cluster_index(), rank_in_cluster(), load);
  let_next_kernel_start();
  announce({});
  loader.wait_for_plane();
}

/// By a warp, of which one thread loads.
template <class Shape>
QK_DEVICE void load_a(const Parameters& parameters, Shared<Shape> shared) {
  OperandLoader<Shape, true> loader(parameters, shared);
  auto& queue = shared.barriers().queue;
  if (!is_elected()) return;
  Cursor works(queue.pipeline);
#pragma unroll 1
  while (true) {
    const Work work = queue.works[works.wait_until_full()];
    if (work.k_blocks == 0) return;
    works.release_alone();
    const auto part = loader.part_of(work);
    wait_for_previous_kernel();
    loader.load(part, work.k_blocks);
  }
}

}  // namespace quantkernels::gpu::hopper::gemm
