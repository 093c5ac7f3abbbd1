// MLA on Hopper, with packed rows and split-KV, for any number of heads and queries.
#pragma once

#include "gpu/common/sequence_check.hpp"
#include "gpu/hopper/attention/mla_consumers.hpp"
#include "gpu/hopper/attention/packed_host.hpp"
#include "gpu/hopper/attention/value_loader.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class InputType, int key_count, int stage_count>
struct MlaShape {
  using Input = InputType;
  using Value = InputType;
  using KeyCache = InputType;
  using ValueCache = InputType;
  static constexpr int head_size = max_mla_head_size;
  static constexpr int value_size = max_head_size / 2;  ///< Of each consumer
  static constexpr int queries = warpgroup_rows;
  static constexpr int keys = key_count;
  static constexpr int stages = stage_count;

  static constexpr bool is_packed = true;
  static constexpr bool takes_chunks = true;
  static constexpr bool has_widener = false;
  static constexpr bool widens_keys = false;
  static constexpr bool widens_values = false;
  static constexpr bool is_fp8 = false;
  static constexpr bool scores_in_halves = false;
  static constexpr bool accumulates_in_place = true;
  static constexpr bool overlaps_mmas = false;
  static constexpr int spare_registers = 0;

  using Loader = Role<0, 1>;
  using Leader = Role<warpgroup_warps, warpgroup_warps>;
  using Follower = Role<2 * warpgroup_warps, warpgroup_warps>;
  static constexpr int threads = 3 * warpgroup_size;

  using QueryTile = SharedTile<Input, queries, head_size>;
  using KeyTile = SharedTile<Input, keys, head_size>;
  using ValueTile = KeyTile;
  using ArrivingKeys = KeyTile;
  using ArrivingValues = KeyTile;

  static constexpr int tile_steps = keys * 7 / 4;
};

template <class Shape>
__global__ __launch_bounds__(Shape::threads, 1) void mla_kernel(
    const __grid_constant__ PackedParameters<Shape> parameters) {
  auto& shared = shared_storage<MlaStorage<Shape>>();
  const int warp = warp_index();
  if (warp == Shape::Loader::first && is_elected()) {
    prefetch(parameters.k);
    shared.initialize();
  }
  block_barrier();
  pdl_wait_and_release();

  if (warp < Shape::Leader::first) {
    shrink_registers<40>();
    if (warp == Shape::Loader::first) {
      ValueLoader loader(parameters, parameters.k, shared.cache, shared.cache_pipeline,
                         shared.ragged_arrival);
      PackedFinder(parameters).publish_each(shared.queue, [&](const Work& work) {
        loader.template load<true>(work, uniform(work.key_tiles));
      });
    } else if (warp == 1) {
      report_bad_sequences<warp_size>(parameters.problem, parameters.index_error, block_index(),
                                      parameters.schedule.blocks());
    }
    return;
  }
  grow_registers<232>();
  const auto lead = [&](auto consumer) {
    shared.queue.for_each(
        [&](const PackedWork& work, int key_tiles) { consumer.lead(work, key_tiles); });
  };
  if (warp >= Shape::Follower::first) {
    MlaConsumer<Shape> consumer(parameters, shared);
    shared.queue.for_each(
        [&](const PackedWork& work, int key_tiles) { consumer.follow(work, key_tiles); });
  } else if (parameters.problem.has_score_modifiers()) [[unlikely]] {
    lead(MlaConsumer<Shape, true>(parameters, shared));
  } else {
    lead(MlaConsumer<Shape>(parameters, shared));
  }
}

template <class Config>
struct MlaKernel {
  using Target = typename Config::Target;
  using Shape = MlaShape<typename Config::Input, Config::keys, Config::stages>;
  using Storage = MlaStorage<Shape>;
  static constexpr int output_size = max_head_size;
  static constexpr auto entry = mla_kernel<Shape>;
  static_assert(Config::head_size == Shape::head_size && Config::queries == Shape::queries);
};

template <class Config>
using Mla = PackedHost<MlaKernel<Config>>;

}  // namespace quantkernels::gpu::hopper::attention
