// The mixed-input GEMM kernel. A block takes one tile of out, and its waves may also divide K.
#pragma once

#include "formats/interleaved.hpp"
#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/common/pdl.hpp"
#include "gpu/portable/gemm/host.hpp"
#include "gpu/portable/mixed_gemm/loaders.hpp"
#include "gpu/portable/mixed_gemm/product.hpp"

namespace quantkernels::gpu::portable::mixed_gemm {

template <class Shape, class Tile>
QK_DEVICE void restore_plain_layout(Tile& tile) {
#pragma unroll 1
  for (int index = thread_index(); index < Tile::rows * Tile::row_chunks; index += Shape::threads) {
    WholeChunk& chunk = tile.at(index / Tile::row_chunks, index % Tile::row_chunks);
    chunk = detail::bit_cast<WholeChunk>(
        Interleaved::to_plain(detail::bit_cast<Interleaved::Chunk>(chunk)));
  }
  shared_memory_barrier();
}

template <template <class, int> class Copy, class Shape, class Stage, int stages>
QK_DEVICE void run_pipeline(WaveProduct<Shape>& product, Stage (&pipeline)[stages],
                            const GemmProblem& problem, const WorkTile& tile,
                            const Panels<Shape>& panels) {
  constexpr int ahead = stages - 1;
  const int k_blocks = ceil_div(panels.a.k, Shape::block_k);
  StageLoader<Shape, Stage, Copy> loader(problem, tile, panels);

#pragma unroll 1
  for (int k_block = -ahead; k_block < k_blocks; ++k_block) {
    wait_for_copy_groups<(ahead > 1 ? ahead - 1 : 0)>();
    shared_memory_barrier();
    const unsigned next = k_block + ahead;
    if (k_block + ahead < k_blocks) loader.fill(pipeline[next % stages]);
    close_copy_group();
    if constexpr (ahead == 0) shared_memory_barrier();
    if (k_block < 0) continue;
    Stage& stage = pipeline[static_cast<unsigned>(k_block) % stages];
    if constexpr (Shape::takes_interleaved) {
      if (problem.is_b_interleaved) restore_plain_layout<Shape>(stage.b);
    }
    product.add(stage);
  }
}

/// The longer the blocks of scales, the fewer promotions. Blocks of 64 count as two of 32.
template <class Shape>
QK_DEVICE void run_main_loop(WaveProduct<Shape>& product, const GemmProblem& problem,
                             const WorkTile& tile) {
  auto& shared = shared_memory<typename Shape::Shared>();
  const Panels<Shape> panels(problem, tile);
  if (!panels.have_whole_chunks()) {
    run_pipeline<ElementCopy>(product, shared.finest, problem, tile, panels);
  } else if (problem.scale_block_k() == wave_k) {
    run_pipeline<gemm::ChunkCopy>(product, shared.coarse, problem, tile, panels);
  } else if (Shape::least_scale_k == 32 || problem.scale_block_k() >= 32) {
    run_pipeline<gemm::ChunkCopy>(product, shared.fine, problem, tile, panels);
  } else {
    run_pipeline<gemm::ChunkCopy>(product, shared.finest, problem, tile, panels);
  }
}

/// Transposes the sums in shared memory, and adds those of the waves that divided K, in order.
template <class Shape>
QK_DEVICE void store_tile(const WaveProduct<Shape>& product, const GemmProblem& problem,
                          const WorkTile& tile) {
  constexpr int width = 4;
  constexpr int row_vectors = Shape::columns / width;
  using Sums = Vector<float, width>;
  auto& staged = shared_memory<typename Shape::Shared>().results.sums;
  shared_memory_barrier();
  product.for_each_sum(
      [&](int row, int column, float sum) { staged[Shape::wave_depth()][row][column] = sum; });
  shared_memory_barrier();

  const int column = thread_index() % row_vectors * width;
  if (column >= tile.columns) return;
  with_out_type<float>(problem, [&]<class Out>(Out) {
    const OutColumns<Out, width> out(problem, tile.split * problem.groups + tile.group,
                                     tile.first_column + column, Sums{{1, 1, 1, 1}});
#pragma unroll 1
    for (int row = thread_index() / row_vectors; row < tile.rows;
         row += Shape::threads / row_vectors) {
      Sums total = *reinterpret_cast<const Sums*>(&staged[0][row][column]);
      QK_UNROLL for (int depth = 1; depth < Shape::waves_deep; ++depth) {
        const Sums more = *reinterpret_cast<const Sums*>(&staged[depth][row][column]);
        QK_UNROLL for (int i = 0; i < width; ++i) total.at[i] += more.at[i];
      }
      out.store(tile.first_row + row, 1.0F, total);
    }
  });
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::least_occupancy)
    mixed_gemm_kernel(const gemm::Parameters<typename Shape::Schedule> parameters) {
  const GemmProblem& problem = parameters.problem;
  pdl_release_and_wait();
  const WorkTile tile = parameters.schedule.tile(problem, parameters.first_block + block_index());
  if (tile.rows <= 0) return;

  WaveProduct<Shape> product;
  if (problem.k > 0) run_main_loop(product, problem, tile);
  store_tile(product, problem, tile);
}

}  // namespace quantkernels::gpu::portable::mixed_gemm
