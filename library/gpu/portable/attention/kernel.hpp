// The portable attention kernel. A block takes one tile of packed rows, and a wave some of them.
#pragma once

#include "gpu/portable/attention/block.hpp"
#include "gpu/portable/attention/main_loop.hpp"
#include "gpu/portable/attention/results.hpp"
#if defined(QK_HIP)
#include "gpu/portable/attention/ping_pong.hpp"
#endif

namespace quantkernels::gpu::portable::attention {

template <class Shape, class Tile>
QK_DEVICE void store_rows(const Tile& acc, typename Shape::Shared& shared,
                          const BlockParameters& parameters, const QueryTile& tile) {
  constexpr int width = Shape::OutputTile::columns;
#pragma unroll 1
  for (int first = 0; first < parameters.problem.value_size; first += width) {
    block_barrier();
    QK_UNROLL for (int column = 0; column < Shape::value_size; column += width) {
      if (column == first) acc.store(shared.output, Shape::first_row_of_wave(), column);
    }
    block_barrier();
    store_columns<Shape::threads>(parameters, tile, shared.output, first);
  }
}

/// The address of dynamic LDS is known too late to fold, and costs an addition in every swizzle.
template <class Shape>
QK_DEVICE auto& shared_of() {
  if constexpr (Shape::ping_pongs) {
    __shared__ Words<4> room[ceil_div<int>(sizeof(typename Shape::Shared), 16)];
    return *reinterpret_cast<typename Shape::Shared*>(room);
  } else {
    return shared_memory<typename Shape::Shared>();
  }
}

template <class Shape>
QK_DEVICE void compute_tile(const Parameters& parameters, const QueryTile& tile) {
  auto& shared = shared_of<Shape>();
  static_assert(OnlineSoftmax<Softmax<Shape>>);
  Softmax<Shape> softmax(parameters.problem);
  Output<Shape> output;
  if (!share_tile<Shape::threads>(shared, parameters, tile)) {
    softmax.set_nan();
  } else if (tile.keys.begin < tile.keys.end) {
    attend<Shape>(softmax, output, shared, parameters, tile);
  }
  const QueryTile reread = shared.tile;
  store_rows<Shape>(output.finish(softmax, parameters, reread), shared, parameters, reread);
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads, Shape::least_occupancy)
    attention_kernel(const Parameters parameters) {
  run_block<Shape::queries, Shape::keys, Shape::LogitInstruction::wave_size>(
      parameters, [&](const QueryTile& tile) QK_INLINED { compute_tile<Shape>(parameters, tile); });
}

}  // namespace quantkernels::gpu::portable::attention
