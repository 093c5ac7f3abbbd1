// What attention's warps have in common: the kernel's parameters, and the buffers between them.
#pragma once

#include <type_traits>

#include "gpu/hopper/async/tma.hpp"
#include "gpu/hopper/attention/shape.hpp"
#include "gpu/hopper/attention/softmax.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

/// What the key loader tells one consumer about a tile of keys, to spare its registers.
struct alignas(16) TileMetadata {
  /// Scales on the device cannot be refused, so one that is below this goes into the scores.
  static constexpr float least_scale = 0x1p-100F;

  TileScales scales;
  int is_ordinary;  ///< It needs no mask, and its scale is not too small.
};

template <class Shape>
struct SharedStorage {
  using KeyWarp = typename Shape::KeyWarp;
  using ValueWarp = typename Shape::ValueWarp;
  using Transposers = typename Shape::Transposers;
  using Consumers = typename Shape::Consumers;
  struct Nothing {};

  typename Shape::QueryTile queries[Shape::query_stages][Shape::consumers];
  typename Shape::KeyTile keys[Shape::stages];
  typename Shape::ArrivingTile arriving[Shape::arrival_stages];
  std::conditional_t<Shape::is_fp8, typename Shape::ValueTile, Nothing> transposed[Shape::stages];

  TileMetadata metadata[Shape::stages][Shape::consumers];  ///< Travel with the keys.

  WorkQueue<Work, Shape::work_stages, KeyWarp, Together<ValueWarp, Transposers, Consumers>> queue;
  Pipeline<Shape::query_stages, typename KeyWarp::template ByLane<1>, Consumers> query_pipeline;
  Pipeline<Shape::stages, KeyWarp, Consumers> key_pipeline;
  Pipeline<Shape::arrival_stages, ValueWarp,
           std::conditional_t<Shape::is_fp8, Transposers, Consumers>>
      arrival_pipeline;
  Pipeline<Shape::stages, Transposers, Consumers> transposed_pipeline;
  Barrier ragged_arrival;  ///< For values that must be trimmed before anyone reads them.

  /// What the consumers multiply.
  QK_DEVICE const typename Shape::ValueTile& values(int stage) const {
    if constexpr (Shape::is_fp8) {
      return transposed[stage];
    } else {
      return arriving[stage];
    }
  }
  QK_DEVICE StageBarriers<Shape::stages>& value_pipeline() {
    if constexpr (Shape::is_fp8) {
      return transposed_pipeline;
    } else {
      return arrival_pipeline;
    }
  }

  QK_DEVICE void initialize() {
    queue.pipeline.initialize();
    query_pipeline.initialize();
    key_pipeline.initialize();
    arrival_pipeline.initialize();
    if constexpr (Shape::is_fp8) transposed_pipeline.initialize();
    ragged_arrival.initialize(ValueWarp::arrivals);
    fence_async_proxy();
  }
};

struct Parameters {
  CUtensorMap q, k, v;
  AttentionProblem problem;
  Schedule schedule;
  int keys_per_copy;  ///< Divides a tile, and a page.
  int copies_per_tile;
  IndexErrorFlag index_error;
};

}  // namespace quantkernels::gpu::hopper::attention
