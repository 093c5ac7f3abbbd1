// MLA on Hopper, with packed rows and split-KV, for any number of heads and queries.
#pragma once

#include "gpu/common/sequence_check.hpp"
#include "gpu/hopper/attention/mla_consumers.hpp"
#include "gpu/hopper/attention/mla_widener.hpp"
#include "gpu/hopper/attention/packed_host.hpp"
#include "gpu/hopper/attention/value_loader.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape>
QK_DEVICE void produce(const PackedParameters<Shape>& parameters, MlaStorage<Shape>& shared,
                       int warp) {
  if constexpr (Shape::widens_keys) {
    MlaWidener widener(parameters, shared);
    shared.queue.for_each([&](const Work& work, int key_tiles) { widener.widen(work, key_tiles); });
  } else if (warp == Shape::Loader::first) {
    ValueLoader loader(parameters, parameters.k, shared.cache, shared.cache_pipeline,
                       shared.ragged_arrival);
    shared.queue.for_each(
        [&](const Work& work, int key_tiles) { loader.template load<true>(work, key_tiles); });
  } else if (warp == Shape::Scheduler::first) {
    PackedFinder(parameters, shared.queue).publish_each();
  }
}

template <bool has_modifiers, class Shape>
QK_DEVICE void lead(const PackedParameters<Shape>& parameters, MlaStorage<Shape>& shared) {
  MlaConsumer<Shape, has_modifiers> consumer(parameters, shared);
  shared.queue.for_each(
      [&](const PackedWork& work, int key_tiles) { consumer.lead(work, key_tiles); });
}

template <class Shape>
QK_DEVICE void follow(const PackedParameters<Shape>& parameters, MlaStorage<Shape>& shared,
                      int warp) {
  const bool schedules = Shape::widens_keys && warp == Shape::Scheduler::first;
  PackedFinder finder(parameters, shared.queue);
  if (schedules) {
    finder.begin();
    finder.publish_next();
  }
  if (warp == Shape::Follower::first + 1) {
    report_bad_sequences<warp_size>(parameters.problem, parameters.index_error, block_index(),
                                    parameters.workspace.blocks());
  }
  MlaConsumer<Shape> consumer(parameters, shared);
  shared.queue.for_each([&](const PackedWork& work, int key_tiles) {
    if (schedules) finder.publish_next();
    consumer.follow(work, key_tiles);
  });
}

template <class Shape>
__global__ __launch_bounds__(Shape::threads, 1) void mla_kernel(
    const __grid_constant__ PackedParameters<Shape> parameters) {
  auto& shared = shared_storage<MlaStorage<Shape>>();
  const int warp = warp_index();
  if (warp == Shape::Loader::first && is_elected()) {
    if constexpr (Shape::uses_tma) prefetch(parameters.k);
    shared.initialize();
  }
  block_barrier();
  pdl_wait_and_release();

  if (warp < Shape::Leader::first) {
    shrink_registers<Shape::producer_registers>();
    produce(parameters, shared, warp);
  } else if (warp < Shape::Follower::first) {
    grow_registers<Shape::leader_registers>();
    if (parameters.problem.has_score_modifiers()) [[unlikely]] {
      lead<true>(parameters, shared);
    } else {
      lead<false>(parameters, shared);
    }
  } else {
    grow_registers<Shape::follower_registers>();
    follow(parameters, shared, warp);
  }
}

template <class Config>
struct MlaKernel {
  using Target = typename Config::Target;
  using Shape = MlaShape<typename Config::Value, Config::keys, Config::stages>;
  using Storage = MlaStorage<Shape>;
  static constexpr int output_size = max_head_size;
  static constexpr auto entry = mla_kernel<Shape>;
  static_assert(Config::head_size == Shape::head_size && Config::queries == Shape::queries);
};

template <class Config>
using Mla = PackedHost<MlaKernel<Config>>;

}  // namespace quantkernels::gpu::hopper::attention
