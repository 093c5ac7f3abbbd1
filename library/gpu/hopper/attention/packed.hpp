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

template <class Shape>
QK_DEVICE void publish_and_load_keys(const PackedParameters<Shape>& parameters,
                                     SharedStorage<Shape>& shared) {
  PackedFinder finder(parameters);
  if constexpr (Shape::widens_keys) {
    Cursor arrivals(shared.key_arrivals);
    finder.publish_each(shared.queue, [&](const Work& work) {
      copy_tiles(parameters, parameters.k, work, shared.arriving_keys, arrivals);
    });
  } else if constexpr (Shape::has_widener) {
    Cursor keys(shared.key_pipeline);
    finder.publish_each(shared.queue, [&](const Work& work) {
      copy_tiles(parameters, parameters.k, work, shared.keys, keys);
    });
  } else {
    Cursor keys(shared.key_pipeline);
    finder.publish_each(
        shared.queue, [&](const Work& work) { load_keys(parameters, shared, work, keys, [] {}); });
  }
}

/// The score modifiers have a loop of their own, since they would crowd the plain one.
template <bool has_modifiers, class Shape>
QK_DEVICE void consume(const PackedParameters<Shape>& parameters, SharedStorage<Shape>& shared,
                       int index) {
  PackedQueries<Shape, has_modifiers> queries(parameters, shared.queries[0][index], index);
  Consumer consumer(parameters, shared, queries, index);
  shared.queue.for_each([&](const PackedWork& work, int key_tiles) {
    if (index * warpgroup_rows < uniform(work.place.rows)) {
      consumer.attend(work, key_tiles);
    } else {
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
    if (warp == Shape::KeyWarp::first) {
      publish_and_load_keys(parameters, shared);
    } else if (warp == Shape::ValueWarp::first) {
      load_values(parameters, shared);
    } else if constexpr (Shape::is_fp8) {
      transpose_values(shared, warp - Shape::Converters::first);
    }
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
                                      parameters.schedule.blocks());
    }
    const int index = (warp - Shape::Consumers::first) / warpgroup_warps;
    if (parameters.problem.has_score_modifiers()) [[unlikely]] {
      consume<true>(parameters, shared, index);
    } else {
      consume<false>(parameters, shared, index);
    }
  }
}

template <class Tile>
struct PackedShape : Tile {
  /// Measured at 128 keys of head size 128, in microseconds. The softmax weighs as 128 columns.
  static constexpr double usual_tile_time = Tile::is_fp8 ? 1.05 : Tile::has_widener ? 1.5 : 1.4;
  static constexpr int tile_steps =
      static_cast<int>(steps_per_microsecond * usual_tile_time * Tile::keys / 128 *
                       (Tile::head_size + Tile::value_size + 128) / 384);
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
