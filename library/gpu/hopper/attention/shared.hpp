// What attention's warps have in common: the kernel's parameters, and the buffers between them.
#pragma once

#include <type_traits>

#include "gpu/hopper/async/tma.hpp"
#include "gpu/hopper/attention/key_scales.hpp"
#include "gpu/hopper/attention/shape.hpp"
#include "gpu/hopper/attention/softmax.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

/// What a producer tells one consumer about a tile of keys, to spare its registers.
struct alignas(16) TileMetadata {
  /// Scales on the device cannot be refused, so one that is below this goes into the scores.
  static constexpr float least_scale = 0x1p-100F;

  float score_scale;
  float value_scale;
  int is_ordinary;  ///< It needs no mask, and its scale is not too small.
};

/// In place of a member that a kernel lacks.
struct Nothing {};
template <bool exists, class T>
using Maybe = std::conditional_t<exists, T, Nothing>;

template <class Shape>
struct SharedStorage {
  using KeyWarp = typename Shape::KeyWarp;
  using ValueWarp = typename Shape::ValueWarp;
  using Converters = typename Shape::Converters;
  using Consumers = typename Shape::Consumers;
  using KeyProducers = std::conditional_t<
      Shape::widens_keys, Converters,
      std::conditional_t<Shape::has_widener, Together<KeyWarp, Converters>, KeyWarp>>;
  using WorkItem = std::conditional_t<Shape::is_packed, PackedWork, Work>;
  static constexpr int stages = Shape::stages;
  static constexpr int arrival_stages = Shape::arrival_stages;

  // What the consumers multiply.
  typename Shape::QueryTile queries[Shape::query_stages][Shape::consumers];
  typename Shape::KeyTile keys[stages];
  typename Shape::ValueTile values[stages];
  // What waits to be converted.
  Maybe<Shape::converts_values, typename Shape::ArrivingValues[arrival_stages]> arriving_values;
  Maybe<Shape::widens_keys, typename Shape::ArrivingKeys[arrival_stages]> arriving_keys;

  // These travel with the keys.
  TileMetadata metadata[stages][Shape::consumers];
  Maybe<Shape::has_widener, KeyScales<Shape::keys>[stages]> key_scales;
  alignas(16) Maybe<Shape::widens_values, Words<4>[2]> largest_value_scales;

  // Of the key warp and any scheduler, one writes and the other reads.
  WorkQueue<WorkItem, Shape::work_stages, KeyWarp,
            Together<typename Shape::Scheduler, ValueWarp, Converters, Consumers>>
      queue;
  Pipeline<Shape::query_stages, typename KeyWarp::template ByLane<1>, Consumers> query_pipeline;
  Pipeline<stages, KeyProducers, Consumers> key_pipeline;
  Pipeline<stages, std::conditional_t<Shape::converts_values, Converters, ValueWarp>, Consumers>
      value_pipeline;
  Maybe<Shape::widens_keys, Pipeline<arrival_stages, KeyWarp, Converters>> key_arrivals;
  Maybe<Shape::converts_values, Pipeline<arrival_stages, ValueWarp, Converters>> value_arrivals;
  Barrier ragged_arrival;  ///< For values that must be trimmed before anyone reads them.

  QK_DEVICE void initialize() {
    queue.pipeline.initialize();
    if constexpr (!Shape::is_packed) query_pipeline.initialize();
    key_pipeline.initialize();
    value_pipeline.initialize();
    if constexpr (Shape::widens_keys) key_arrivals.initialize();
    if constexpr (Shape::converts_values) value_arrivals.initialize();
    ragged_arrival.initialize(ValueWarp::arrivals);
    fence_async_proxy();
  }
};

/// What every form of the kernel is given.
struct CacheParameters {
  CUtensorMap k, v;
  AttentionProblem problem;
  int keys_per_copy;  ///< Divides a tile, and a page.
  int copies_per_tile;
  IndexErrorFlag index_error;
};

struct Parameters : CacheParameters {
  CUtensorMap q;
  Schedule schedule;
};

}  // namespace quantkernels::gpu::hopper::attention
