// How the MLA kernel divides its warps, registers and shared memory.
#pragma once

#include "gpu/hopper/attention/half_softmax.hpp"
#include "gpu/hopper/attention/key_locator.hpp"
#include "gpu/hopper/attention/packed_schedule.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class CacheType, int key_count, int stage_count>
struct MlaShape {
  static constexpr bool widens_keys = is_quantized<CacheType>;
  static constexpr bool widens_values = widens_keys;
  using KeyCache = CacheType;
  using ValueCache = CacheType;
  using Input = std::conditional_t<widens_keys, Fp16, CacheType>;
  using Value = Input;
  static constexpr int head_size = max_mla_head_size;
  static constexpr int value_size = max_head_size / 2;  ///< Of each consumer
  static constexpr int queries = warpgroup_rows;
  static constexpr int keys = key_count;
  static constexpr int stages = stage_count;

  static constexpr bool is_packed = true;
  static constexpr bool takes_chunks = true;
  static constexpr bool uses_tma = !widens_keys;
  static constexpr bool has_widener = false;  ///< In a warpgroup beside the producers'
  static constexpr bool is_fp8 = false;
  static constexpr bool scores_in_halves = false;
  static constexpr bool accumulates_in_place = true;
  static constexpr bool overlaps_mmas = false;
  static constexpr int spare_registers = 0;

  static constexpr int work_stages = 2;

  using Loader = Role<0, widens_keys ? warpgroup_warps : 1>;
  /// Beside a widener it is one of the follower's warps, which have time to spare.
  using Scheduler = Role<widens_keys ? 2 * warpgroup_warps : 1, 1>;
  using Leader = Role<warpgroup_warps, warpgroup_warps>;
  using Follower = Role<2 * warpgroup_warps, warpgroup_warps>;
  static constexpr int threads = 3 * warpgroup_size;

  using QueryTile = SharedTile<Input, queries, head_size>;
  using KeyTile = SharedTile<Input, keys, head_size>;
  using ValueTile = KeyTile;
  using ArrivingKeys = KeyTile;
  using ArrivingValues = KeyTile;

  static constexpr int producer_registers = widens_keys ? 120 : 40;
  static constexpr int leader_registers = widens_keys ? 208 : 248;
  static constexpr int follower_registers = widens_keys ? 176 : 216;

  static constexpr double usual_tile_time = widens_keys ? 2.5 : 1.7;  ///< In microseconds
  static constexpr int tile_steps = static_cast<int>(steps_per_microsecond * usual_tile_time);
  static constexpr double overhead_time = widens_keys ? 10 : 4;
  static double tile_time(const AttentionProblem& /*problem*/) { return usual_tile_time; }
};

/// Each of the leader's threads writes to the follower's thread that has the same rows.
template <class Shape>
struct Handover {
  using Probabilities = typename HalfSoftmax<Shape>::Probabilities;
  static constexpr int vectors = Probabilities::word_count / 4;

  QK_DEVICE void write(const Probabilities& probabilities, PerRow max, PerRow sum) {
    const int thread = thread_index() % warpgroup_size;
    QK_UNROLL for (int i = 0; i < vectors; ++i) {
      const std::uint32_t* from = &probabilities.words[4 * i];
      words[i][thread] = {{from[0], from[1], from[2], from[3]}};
    }
    rows[thread] = {max[0], max[1], sum[0], sum[1]};
  }

  QK_DEVICE Probabilities read(HalfSoftmax<Shape>& softmax, float value_scale) const {
    const int thread = thread_index() % warpgroup_size;
    Probabilities probabilities;
    QK_UNROLL for (int i = 0; i < vectors; ++i) {
      const Words<4> from = words[i][thread];
      QK_UNROLL for (int j = 0; j < 4; ++j) probabilities.words[4 * i + j] = from.at[j];
    }
    const float4 found = rows[thread];
    softmax.follow({found.x, found.y}, {found.z, found.w}, value_scale);
    return probabilities;
  }

  Words<4> words[vectors][warpgroup_size];
  float4 rows[warpgroup_size];
};

template <class Shape>
struct MlaStorage {
  using Loader = typename Shape::Loader;
  using Leader = typename Shape::Leader;
  using Follower = typename Shape::Follower;

  typename Shape::QueryTile queries;
  typename Shape::KeyTile cache[Shape::stages];
  Handover<Shape> handover;
  CacheScales scales[Shape::stages];
  alignas(16) Words<4> largest_scales[2];

  WorkQueue<PackedWork, Shape::work_stages, typename Shape::Scheduler,
            Together<Loader, Leader, Follower>>
      queue;
  Pipeline<Shape::stages, Loader, Together<Leader, Follower>> cache_pipeline;
  Pipeline<1, Leader, Follower> handover_pipeline;
  Barrier ragged_arrival;

  QK_DEVICE void initialize() {
    queue.pipeline.initialize();
    cache_pipeline.initialize();
    handover_pipeline.initialize();
    ragged_arrival.initialize(Loader::arrivals);
    fence_async_proxy();
  }
};

}  // namespace quantkernels::gpu::hopper::attention
