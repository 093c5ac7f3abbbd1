// What attention's warps have in common: the kernel's parameters, and the buffers between them.
#pragma once

#include <cuda.h>

#include <type_traits>

#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/attention/shape.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

/// What the key loader tells one consumer about a tile of keys, to spare its registers.
struct alignas(16) TileNote {
  /// Scales on the device cannot be refused, so one that is below this goes into the scores.
  static constexpr float least_scale = 0x1p-100F;

  float score_scale;  ///< Makes a score a base-2 logit.
  float value_scale;
  int is_ordinary;  ///< It needs no mask, and its scale is not too small.
};

template <class Shape>
struct AttentionShared {
  struct Nothing {};

  typename Shape::QueryTile queries[Shape::query_stages][Shape::consumers];
  typename Shape::KeyTile keys[Shape::stages];
  typename Shape::ArrivingTile arriving[Shape::arrival_stages];
  std::conditional_t<Shape::is_fp8, typename Shape::ValueTile, Nothing> transposed[Shape::stages];

  TileNote notes[Shape::stages][Shape::consumers];  ///< Travel with the keys.

  WorkQueue<AttentionWork, Shape::work_stages> queue;
  Ring<Shape::query_stages> query_ring;
  Ring<Shape::stages> key_ring;
  Ring<Shape::arrival_stages> arrival_ring;
  Ring<Shape::stages> transposed_ring;
  Barrier ragged_arrival;  ///< For values that must be trimmed before anyone reads them.

  /// What the consumers multiply.
  QK_DEVICE const typename Shape::ValueTile& values(int slot) const {
    if constexpr (Shape::is_fp8) {
      return transposed[slot];
    } else {
      return arriving[slot];
    }
  }
  QK_DEVICE Ring<Shape::stages>& value_ring() {
    if constexpr (Shape::is_fp8) {
      return transposed_ring;
    } else {
      return arrival_ring;
    }
  }

  QK_DEVICE void initialize() {
    constexpr int loader = arrivals_of_warps(1);
    constexpr int transposers = arrivals_of_warps(Shape::transposing_warps);
    constexpr int consumers = arrivals_of_warps(Shape::consumers * warpgroup_warps);
    queue.ring.initialize(loader, loader + transposers + consumers);
    query_ring.initialize(1, consumers);
    key_ring.initialize(loader, consumers);
    arrival_ring.initialize(loader, Shape::is_fp8 ? transposers : consumers);
    if constexpr (Shape::is_fp8) transposed_ring.initialize(transposers, consumers);
    ragged_arrival.initialize(loader);
    fence_async_proxy();
  }
};

struct AttentionParameters {
  CUtensorMap q, k, v;
  AttentionProblem problem;
  AttentionSchedule schedule;
  int keys_per_copy;  ///< Divides a tile, and a page.
  int copies_per_tile;
  IndexErrorFlag index_error;
};

}  // namespace quantkernels::gpu::hopper::attention
