// The GEMM kernel: a producer warpgroup, and up to four consumers.
#pragma once

#include "gpu/hopper/gemm/epilogue.hpp"
#include "gpu/hopper/gemm/loader.hpp"
#include "gpu/hopper/gemm/main_loop.hpp"
#include "gpu/hopper/gemm/mixed_loop.hpp"
#include "gpu/hopper/gemm/scale_loader.hpp"
#include "gpu/hopper/gemm/split_k.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class Shape>
QK_DEVICE void produce(const Parameters& parameters, Shared<Shape> shared, int warp) {
  if (warp == Shape::BLoader::first) {
    if (is_elected()) load_b(parameters, shared);
    return;
  }
  wait_for_cluster();
  if (warp == Shape::ALoader::first) return load_a(parameters, shared);
  wait_for_previous_kernel();
  ScaleLoader<Shape> scales(parameters, shared, warp > Shape::ScaleWarps::first);
  shared.barriers().queue.for_each([&](const Work work, int /*k_blocks*/) { scales.load(work); });
}

template <class Shape>
QK_DEVICE void consume(const Parameters& parameters, Shared<Shape> shared, int consumer) {
  using Loop = std::conditional_t<Shape::tile.is_mixed(), MixedLoop<Shape>, MainLoop<Shape>>;
  Loop main_loop(parameters, shared, consumer);
  Epilogue<Shape> epilogue(parameters, shared, consumer);
  wait_for_cluster();
  wait_for_previous_kernel();
  shared.barriers().queue.for_each([&](const Work& work, int k_blocks) QK_INLINED {
    typename Loop::Sums sums{};
    const int rows = uniform(work.rows);
    if constexpr (Shape::tile.is_mixed()) {
      main_loop.run(sums, work, rows, k_blocks);
    } else {
      main_loop.run(sums, Shape::tile.is_upright() ? parameters.schedule.tiling().columns : rows,
                    k_blocks);
    }
    const IndexRange own = parameters.schedule.rows_to_finish(rows, rank_in_cluster());
    if (!Shape::tile.is_upright() && parameters.schedule.cluster().splits > 1) {
      SplitExchange<Shape>(parameters, shared).reduce(sums, rows, own);
    }
    epilogue.run(sums, work, own);
  });
  OutWriter<Shape>::wait_for_stores();
}

template <class Shape>
__global__ __launch_bounds__(Shape::threads, Shape::tile.resident_blocks()) void gemm_kernel(
    const __grid_constant__ Parameters parameters) {
  const Shared<Shape> shared(parameters.layout);
  const int warp = warp_index();
  if (warp >= Shape::Consumers::first && is_elected()) {
    shared.barriers().initialize(parameters.schedule.cluster(), warp - Shape::Consumers::first);
  }
  if (warp == Shape::ScaleWarps::first && is_elected()) {
    prefetch(parameters.b_maps.whole);
    prefetch(parameters.a_maps.whole);
    prefetch(parameters.a_maps.remainder);
    if (parameters.has_out_map) {
      prefetch(parameters.out_maps.whole);
      prefetch(parameters.out_maps.eight_rows);
    }
  }
  arrive_at_cluster();

  if (warp < Shape::Consumers::first) {
    shrink_registers<Shape::producer_registers>();
    produce(parameters, shared, warp);
  } else {
    grow_registers<Shape::consumer_registers>();
    consume(parameters, shared, warp / warpgroup_warps - 1);
  }
}

}  // namespace quantkernels::gpu::hopper::gemm
