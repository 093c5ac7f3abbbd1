// What follows from an attention instance's config: its warps, registers and tiles.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/attention/schedule.hpp"
#include "gpu/hopper/wgmma/mma.hpp"

namespace quantkernels::gpu::hopper::attention {

enum class Form : std::uint8_t {
  plain,
  modifiers,  ///< Takes the score modifiers, whose code would crowd the plain loop.
  fast,       ///< For `fast_accumulate`
};

struct AttentionTile {
  int head_size;
  int value_size;
  int queries;
  int keys;
  int stages;
  Form form;
};

/// The first warpgroup moves data. Each of the others attends for 64 queries. The scale modes
/// differ only in strides, and share one kernel.
template <class Target, class InputType, AttentionTile tile>
struct TileShape {
  using Input = InputType;
  static constexpr int head_size = tile.head_size;
  static constexpr int value_size = tile.value_size;
  static constexpr int queries = tile.queries;
  static constexpr int keys = tile.keys;
  static constexpr int stages = tile.stages;
  static constexpr bool has_modifiers = tile.form == Form::modifiers;
  static constexpr bool is_fast = tile.form == Form::fast;

  static constexpr bool is_fp8 = formats::is_fp8<Input>;
  /// An FP8 accumulation over more than 128 products loses too much of a large logit.
  static constexpr bool scores_in_halves = is_fp8 && !is_fast && head_size > 128;
  static constexpr bool accumulates_in_place = !is_fp8 || is_fast;

  static constexpr int consumers = queries / warpgroup_rows;
  static constexpr int threads = (1 + consumers) * warpgroup_size;
  using KeyWarp = Role<0, 1>;
  using ValueWarp = Role<1, 1>;
  using Transposers = Role<2, is_fp8 ? 2 : 0>;
  using Consumers = Role<warpgroup_warps, consumers * warpgroup_warps>;

  static constexpr int producer_registers = consumers == 3 ? 32 : 24;
  static constexpr int consumer_registers = consumers == 3 ? 160 : 240;

  /// Both MMAs can be in flight if the registers hold a tile's scores beside the previous
  /// tile's P and PV. Some 24 go to addresses and row statistics.
  static constexpr int spare_registers = consumer_registers - 24 - keys / 2 -
                                         keys * int{sizeof(Input)} / 8 -
                                         (accumulates_in_place ? value_size / 2 : value_size);
  static constexpr bool overlaps_mmas = !has_modifiers && !scores_in_halves && spare_registers >= 0;
  /// Even with one MMA at a time, two warpgroups would fall into step. Three do not.
  static constexpr bool uses_ping_pong = overlaps_mmas || consumers == 2;

  /// Past 64 columns, a tile is made of whole panels of 128 bytes.
  template <int rows, int columns>
  using Padded =
      SharedTile<Input, rows, columns == 64 ? 64 : round_up(columns, int{128 / sizeof(Input)})>;
  using QueryTile = Padded<warpgroup_rows, head_size>;
  using KeyTile = Padded<keys, head_size>;
  using ArrivingTile = Padded<keys, value_size>;
  /// FP8 values lie transposed, above rows of ones that make PV sum P too.
  static constexpr int rows_of_ones = 8;
  using ValueTile =
      std::conditional_t<is_fp8, SharedTile<Input, value_size + rows_of_ones, keys>, ArrivingTile>;

  /// FP8 values arrive in two more buffers, from which they are transposed.
  static constexpr int arrival_stages = is_fp8 ? 2 : stages;
  static constexpr int key_value_bytes = stages * KeyTile::bytes +
                                         arrival_stages * ArrivingTile::bytes +
                                         (is_fp8 ? stages * ValueTile::bytes : 0);
  /// With room for it, the next queries arrive while the current ones are in use.
  static constexpr int query_bytes = consumers * QueryTile::bytes;
  static constexpr int spare_bytes = Target::shared_bytes - key_value_bytes - query_bytes;
  static constexpr int query_stages = spare_bytes >= query_bytes + 3072 ? 2 : 1;
  static constexpr int works_at_once = spare_bytes >= 3072 ? 8 : 2;
  static constexpr int work_stages = 2 * works_at_once;

  static_assert(head_size % 32 == 0 && head_size >= 64 && head_size <= 256);
  static_assert(value_size == 64 || value_size == 96 || value_size == 128 || value_size == 256);
  static_assert(block_queries == warpgroup_rows);
  static_assert(queries % block_queries == 0 && consumers >= 2 && consumers <= max_tile_blocks);
  static_assert(!is_fp8 || keys == attention_scale_block, "an FP8 tile is one block of scales");
  static_assert((value_size + keys) / 2 + 32 <= consumer_registers,
                "the output and a tile's scores must fit in a thread's registers");
  static_assert(stages >= 2);
};

}  // namespace quantkernels::gpu::hopper::attention
