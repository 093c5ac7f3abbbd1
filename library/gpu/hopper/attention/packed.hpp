// Attention on Hopper for the shapes that serving brings. A tile's rows are the queries of all the
// heads in a GQA group, and the keys are split until every multiprocessor has an equal share.
#pragma once

#include "gpu/common/sequence_check.hpp"
#include "gpu/hopper/attention/consumer.hpp"
#include "gpu/hopper/attention/key_loader.hpp"
#include "gpu/hopper/attention/packed_host.hpp"
#include "gpu/hopper/attention/packed_queries.hpp"
#include "gpu/hopper/attention/value_loader.hpp"
#include "gpu/hopper/attention/widener.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Returns what loads a work's keys.
template <class Shape>
QK_DEVICE auto key_loader(const CacheParameters& parameters, SharedStorage<Shape>& shared) {
  const auto copier = [&](auto& tiles, auto& pipeline) {
    return [&, cursor = Cursor(pipeline)](const Work& work, int /*key_tiles*/) mutable {
      copy_tiles(parameters, parameters.k, work, tiles, cursor);
    };
  };
  if constexpr (Shape::widens_keys) {
    return copier(shared.arriving_keys, shared.key_arrivals);
  } else if constexpr (Shape::has_widener) {
    return copier(shared.keys, shared.key_pipeline);
  } else {
    return [&, keys = Cursor(shared.key_pipeline)](const Work& work, int /*key_tiles*/) mutable {
      load_keys(parameters, shared, work, keys, [] {});
    };
  }
}

template <class Shape>
QK_DEVICE void produce(const PackedParameters<Shape>& parameters, SharedStorage<Shape>& shared,
                       int warp) {
  if (warp == Shape::ValueWarp::first) {
    load_values(parameters, shared);
  } else if constexpr (Shape::is_fp8) {
    if (warp == Shape::KeyWarp::first) {
      PackedFinder(parameters, shared.queue).publish_each(key_loader(parameters, shared));
    } else {
      transpose_values(shared, warp - Shape::Converters::first);
    }
  } else if (warp == Shape::KeyWarp::first) {
    shared.queue.for_each(key_loader(parameters, shared));
  } else if (warp == Shape::Scheduler::first) {
    PackedFinder(parameters, shared.queue).publish_each();
  }
}

/// Score modifiers and a scale for each key have loops of their own, since they would crowd the
/// plain one.
enum class Loop : std::uint8_t { plain, key_scales, modifiers };

template <Loop loop, class Shape>
QK_DEVICE void consume(const PackedParameters<Shape>& parameters, SharedStorage<Shape>& shared,
                       int index) {
  constexpr bool applies_key_scales = Shape::has_widener && loop != Loop::plain;
  PackedQueries<Shape, loop == Loop::modifiers, applies_key_scales> queries(
      parameters, shared.queue, shared.queries[0][index], index);
  Consumer consumer(parameters, shared, queries, index);
  shared.queue.for_each([&](const PackedWork& work, int key_tiles) {
    if (queries.has_rows_in(work)) {
      consumer.attend(work, key_tiles);
    } else {
      queries.skip();
      consumer.sit_out(key_tiles);
    }
  });
}

template <class Shape>
__global__ __launch_bounds__(Shape::threads, 1) void packed_kernel(
    const __grid_constant__ PackedParameters<Shape> parameters) {
  auto& shared = shared_storage<SharedStorage<Shape>>();
  const int warp = warp_index();
  if (warp == Shape::KeyWarp::first && is_elected()) {
    prefetch(parameters.k);
    prefetch(parameters.v);
    shared.initialize();
  }
  block_barrier();
  pdl_wait_and_release();

  if (warp < warpgroup_warps) {
    shrink_registers<Shape::producer_registers>();
    produce(parameters, shared, warp);
  } else if (warp < Shape::Consumers::first) {
    if constexpr (Shape::has_widener) {
      shrink_registers<Shape::widener_registers>();
      Widener<Shape> widener(parameters.problem, shared, parameters.has_fine_scales);
      shared.queue.for_each(
          [&](const Work& work, int key_tiles) { widener.widen(work, key_tiles); });
    }
  } else {
    grow_registers<Shape::consumer_registers>();
    if (warp == Shape::Consumers::first) {
      report_bad_sequences<warp_size>(parameters.problem, parameters.index_error, block_index(),
                                      parameters.workspace.blocks());
    }
    const int index = (warp - Shape::Consumers::first) / warpgroup_warps;
    if (parameters.problem.has_score_modifiers()) [[unlikely]] {
      consume<Loop::modifiers>(parameters, shared, index);
    } else if (Shape::is_int8 || (Shape::has_widener && parameters.has_fine_scales)) {
      if constexpr (Shape::has_widener) consume<Loop::key_scales>(parameters, shared, index);
    } else if constexpr (!Shape::is_int8) {
      consume<Loop::plain>(parameters, shared, index);
    }
  }
}

template <class Tile>
struct PackedShape : Tile {
  /// In microseconds, measured at 128 keys of head size 128. The softmax weighs as 128 columns.
  static constexpr double usual_tile_time = (Tile::is_fp8        ? 1.15
                                             : Tile::is_int8     ? 1.6
                                             : Tile::widens_keys ? 1.5
                                                                 : 1.3) *
                                            Tile::keys / 128 *
                                            (Tile::head_size + Tile::value_size + 128) / 384;
  static constexpr int tile_steps = static_cast<int>(steps_per_microsecond * usual_tile_time);
  static constexpr double overhead_time = Tile::widens_keys ? 7 : Tile::is_int8 ? 5 : 4.3;

  static double tile_time(const AttentionProblem& problem) {
    const bool is_fine = problem.scale_mode == AttentionQuantScale::BLOCKSCALE;
    return usual_tile_time * (Tile::widens_keys && is_fine ? 1.4 : 1);
  }
};

template <class Config, Form form>
struct PackedKernel {
  using Target = typename Config::Target;
  using Shape =
      PackedShape<TileShape<Target, KeyTypeOf<Config>, typename Config::Value,
                            AttentionTile{Config::head_size, Config::value_size, Config::queries,
                                          Config::keys, Config::stages, form}>>;
  using Storage = SharedStorage<Shape>;
  static constexpr int output_size = Shape::value_size;
  static constexpr auto entry = packed_kernel<Shape>;
};

template <class Config>
using PackedAttention = PackedHost<PackedKernel<Config, Form::packed>>;
template <class Config>
using WideningAttention = PackedHost<PackedKernel<Config, Form::widening>>;
template <class Config>
using Int8Attention = PackedHost<PackedKernel<Config, Form::int8>>;

}  // namespace quantkernels::gpu::hopper::attention
