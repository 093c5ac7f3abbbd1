// What follows from an attention instance's config: its warps, registers and shared memory.
#pragma once

#include <cuda.h>

#include <type_traits>

#include "hopper/attention_schedule.hpp"
#include "hopper/wgmma.hpp"
#include "problem/attention.hpp"

namespace quantkernels::hopper {

/// The first warpgroup moves data. Each of the others attends for 64 queries.
template <class Config>
struct AttentionShape : Config {
  using Input = typename Config::Input;
  using Config::head_size;
  using Config::keys;
  using Config::queries;
  using Config::stages;

  static constexpr bool is_fp8 = sizeof(Input) == 1;
  static constexpr bool has_block_scales = Config::scale_mode == AttentionQuantScale::BLOCKSCALE;

  static constexpr int consumers = queries / warpgroup_rows;
  static constexpr int threads = (1 + consumers) * warpgroup_size;
  static constexpr int transposing_warps = warpgroup_warps - 1;

  static constexpr int producer_registers = consumers == 3 ? 32 : 24;
  static constexpr int consumer_registers = consumers == 3 ? 160 : 240;

  /// Whether the registers hold a tile's scores beside the previous tile's weights and product, so
  /// that both products can be in flight. Some 24 go to addresses and row statistics.
  static constexpr bool overlaps_products =
      (is_fp8 ? head_size : head_size / 2) + keys / 2 + keys * sizeof(Input) / 8 + 24 <=
      consumer_registers;

  using QueryTile = SharedTile<Input, warpgroup_rows, head_size>;
  using KeyTile = SharedTile<Input, keys, head_size>;
  /// FP8 values lie transposed, above rows of ones that make their product sum the weights too.
  static constexpr int rows_of_ones = 8;
  using ValueTile =
      std::conditional_t<is_fp8, SharedTile<Input, head_size + rows_of_ones, keys>, KeyTile>;

  /// FP8 values arrive in two more buffers, from which they are transposed.
  static constexpr int arrival_stages = is_fp8 ? 2 : 0;
  static constexpr int key_value_bytes =
      (stages + arrival_stages) * KeyTile::bytes + stages * ValueTile::bytes;
  /// With room for it, the next queries arrive while the current ones are in use.
  static constexpr int query_stages =
      key_value_bytes + 2 * consumers * QueryTile::bytes < Config::Target::shared_bytes ? 2 : 1;

  static_assert(head_size == 64 || head_size == 128 || head_size == 256);
  static_assert(queries == 128 || queries == 192);
  static_assert(!is_fp8 || keys == attention_scale_block, "an FP8 tile is one block of scales");
  static_assert(stages >= 2);
};

struct TileScales {
  float key;
  float value;
};

template <class Shape>
struct AttentionShared {
  typename Shape::QueryTile queries[Shape::query_stages][Shape::consumers];
  /// The keys' stages, then those in which FP8 values arrive.
  typename Shape::KeyTile keys[Shape::stages + Shape::arrival_stages];
  typename Shape::ValueTile values[Shape::stages];
  TileScales scales[Shape::stages];  ///< Travel with the keys.

  Ring<Shape::query_stages> query_ring;
  Ring<Shape::stages> key_ring;
  Ring<Shape::stages> value_ring;
  Ring<2> arrival_ring;

  /// Where the copy engine puts values.
  QK_DEVICE auto& arriving_values(int slot) {
    if constexpr (Shape::is_fp8) {
      return keys[Shape::stages + slot];
    } else {
      return values[slot];
    }
  }
  QK_DEVICE auto& arriving_value_ring() {
    if constexpr (Shape::is_fp8) {
      return arrival_ring;
    } else {
      return value_ring;
    }
  }

  QK_DEVICE void initialize() {
    constexpr int consumer_warps = Shape::consumers * warpgroup_warps;
    query_ring.initialize(1, consumer_warps);
    key_ring.initialize(1, consumer_warps);
    value_ring.initialize(Shape::is_fp8 ? Shape::transposing_warps : 1, consumer_warps);
    arrival_ring.initialize(1, Shape::transposing_warps);
    fence_async_proxy();
  }
};

struct AttentionParameters {
  CUtensorMap q, k, v;
  AttentionProblem problem;
  AttentionSchedule schedule;
};

}  // namespace quantkernels::hopper
