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
  packed,     ///< Packs a GQA group's heads and queries into a tile's rows, and splits the keys.
  widening,   ///< Likewise, and multiplies an 8-bit KV cache as fp16.
  int8,       ///< Likewise, but multiplies Q and K in int8, which is exact.
};

struct AttentionTile {
  int head_size;
  int value_size;
  int queries;
  int keys;
  int stages;
  Form form;
};

/// The first warpgroup moves data, and a second may widen it. Each of the others attends for 64
/// rows. The scale modes differ only in strides, and share one kernel.
template <class Target, class KeyCacheType, class ValueCacheType, AttentionTile tile>
struct TileShape {
  static constexpr int head_size = tile.head_size;
  static constexpr int value_size = tile.value_size;
  static constexpr int queries = tile.queries;
  static constexpr int keys = tile.keys;
  static constexpr int stages = tile.stages;
  static constexpr bool has_modifiers = tile.form == Form::modifiers;
  static constexpr bool is_fast = tile.form == Form::fast;
  static constexpr bool is_int8 = tile.form == Form::int8;
  static constexpr bool widens_keys = tile.form == Form::widening;
  /// It also fetches the scales, which may then differ from key to key.
  static constexpr bool has_widener = widens_keys || is_int8;
  static constexpr bool widens_values = has_widener && is_quantized<ValueCacheType>;
  static constexpr bool is_packed = tile.form == Form::packed || has_widener;
  static constexpr bool uses_tma = true;
  static constexpr bool takes_chunks = is_packed || has_modifiers;

  using KeyCache = KeyCacheType;
  using ValueCache = ValueCacheType;
  // What wgmma multiplies.
  using Input = std::conditional_t<widens_keys, Fp16, KeyCache>;
  using Value = std::conditional_t<widens_values, Fp16, ValueCache>;

  static constexpr bool is_fp8 = formats::is_fp8<Input>;
  /// An FP8 accumulation over more than 128 products loses too much of a large logit.
  static constexpr bool scores_in_halves = is_fp8 && !is_fast && head_size > 128;
  /// A masked tile is then searched twice, which a narrower V does not make up for.
  static constexpr bool finds_max_early =
      scores_in_halves && tile.form == Form::plain && value_size > 128;
  static constexpr bool accumulates_in_place = !is_fp8 || is_fast;
  static constexpr bool converts_values = is_fp8 || widens_values;

  static constexpr int consumers = queries / warpgroup_rows;
  using KeyWarp = Role<0, 1>;
  using ValueWarp = Role<1, 1>;
  /// They widen K and V, or transpose an FP8 V.
  using Converters = std::conditional_t<has_widener, Role<warpgroup_warps, warpgroup_warps>,
                                        Role<2, is_fp8 ? 2 : 0>>;
  /// It finds the work, unless the key warp must.
  using Scheduler = Role<2, is_packed && !is_fp8 ? 1 : 0>;
  using Consumers = Role<(has_widener ? 2 : 1) * warpgroup_warps, consumers * warpgroup_warps>;
  static constexpr int threads = (Consumers::first + Consumers::warps) * warp_size;

  static constexpr int producer_registers = is_packed ? 40 : consumers == 3 ? 32 : 24;
  static constexpr int widener_registers = 56;
  static constexpr int consumer_registers = has_widener      ? 208
                                            : is_packed      ? 232
                                            : consumers == 3 ? 160
                                                             : 240;

  /// Both MMAs can be in flight if the registers hold a tile's scores beside the previous
  /// tile's P and PV. Some 24 go to addresses and row statistics.
  static constexpr int spare_registers = consumer_registers - 24 - keys / 2 -
                                         keys * int{sizeof(Value)} / 8 -
                                         (accumulates_in_place ? value_size / 2 : value_size);
  /// Packed FP8 has too few left for its rows, and short sequences would pay for the spills.
  static constexpr bool overlaps_mmas =
      !has_modifiers && !scores_in_halves && !(is_packed && is_fp8) && spare_registers >= 0;
  /// Even with one MMA at a time, two warpgroups would fall into step. Three do not, and packed
  /// FP8 is faster left to itself.
  static constexpr bool uses_ping_pong =
      overlaps_mmas || (consumers == 2 && !(is_packed && is_fp8));

  /// Past 64 columns, a tile is made of whole panels of 128 bytes.
  template <class Element, int rows, int columns>
  using Padded =
      SharedTile<Element, rows, columns == 64 ? 64 : round_up(columns, int{128 / sizeof(Element)})>;
  using QueryTile = Padded<Input, warpgroup_rows, head_size>;
  using ArrivingKeys = Padded<KeyCache, keys, head_size>;
  using ArrivingValues = Padded<ValueCache, keys, value_size>;
  using KeyTile = Padded<Input, keys, head_size>;
  /// FP8 values lie transposed, above rows of ones that make PV sum P too.
  static constexpr int rows_of_ones = 8;
  using ValueTile = std::conditional_t<is_fp8, SharedTile<Value, value_size + rows_of_ones, keys>,
                                       Padded<Value, keys, value_size>>;

  /// A tile that is converted arrives in buffers of its own. Those that wait to be widened are all
  /// that is in flight from DRAM, and take 64 KiB.
  static constexpr int arrival_stages = has_widener ? 32768 / ArrivingKeys::bytes
                                        : is_fp8    ? 2
                                                    : stages;
  static constexpr int key_value_bytes =
      stages * (KeyTile::bytes + ValueTile::bytes) +
      arrival_stages *
          ((widens_keys ? ArrivingKeys::bytes : 0) + (converts_values ? ArrivingValues::bytes : 0));
  /// With room for it, the next queries arrive while the current ones are in use.
  static constexpr int query_bytes = consumers * QueryTile::bytes;
  static constexpr int spare_bytes = Target::shared_bytes - key_value_bytes - query_bytes;
  static constexpr int query_stages = !is_packed && spare_bytes >= query_bytes + 3072 ? 2 : 1;
  static constexpr int works_at_once =
      spare_bytes >= 3072 ? (is_packed ? 2 : 8) : (is_packed ? 1 : 2);
  static constexpr int work_stages = 2 * works_at_once;

  static_assert(head_size % 32 == 0 && head_size >= 64 && head_size <= 256);
  static_assert(value_size == 64 || value_size == 96 || value_size == 128 || value_size == 256);
  static_assert(block_queries == warpgroup_rows);
  static_assert(queries % block_queries == 0 && consumers >= 2 && consumers <= max_tile_blocks);
  static_assert(!is_packed || consumers == 2, "three consumers leave the producer no registers");
  static_assert(!is_fp8 || keys == attention_scale_block, "an FP8 tile is one block of scales");
  static_assert((value_size + keys) / 2 + 32 <= consumer_registers,
                "the output and a tile's scores must fit in a thread's registers");
  static_assert(stages >= 2);
};

}  // namespace quantkernels::gpu::hopper::attention
