// What the portable attention kernel's code depends on. Instances that differ only in their scale
// mode, or in the 8-bit format that they widen, have one shape and so share a kernel.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/integers.hpp"
#include "gpu/common/dropout_mask.hpp"
#include "gpu/portable/attention/keys.hpp"
#include "gpu/portable/attention/schedule.hpp"
#include "gpu/portable/attention/tiles.hpp"

namespace quantkernels::gpu::portable::attention {

/// The largest divisor of `columns` that is a multiple of `step` and at most `room`, or `step`.
constexpr int part_that_fits(int columns, int step, int room) {
  int part = columns;
  while (part > step && (columns % part != 0 || part > room)) part -= step;
  return part;
}

template <class Target, class ForLogits, class ForValues, int head_columns, int value_columns,
          int query_rows, int key_rows, int waves, int stage_count, bool quantized_keys,
          bool quantized_values, bool with_dropout>
struct TileShape {
  using LogitInstruction = ForLogits;
  using ValueInstruction = ForValues;
  using KeyElement = ForLogits::Element;
  using ValueElement = ForValues::Element;

  static constexpr int depth = round_up(head_columns, slice_k<ForLogits>);
  static constexpr int value_size = value_columns;
  static constexpr int queries = query_rows;
  static constexpr int keys = key_rows;
  static constexpr int stages = stage_count;
  static constexpr int key_bytes = quantized_keys ? 1 : 2;
  static constexpr int value_bytes = quantized_values ? 1 : 2;
  static constexpr int wave_queries = queries / waves;
  static constexpr int threads = waves * Target::wave_size;
  static constexpr bool drops = with_dropout;
  static constexpr bool has_scales = quantized_keys;
  static constexpr bool has_value_scales = quantized_values;
  static constexpr bool may_widen_queries = has_scales && std::is_same_v<KeyElement, Fp16>;

  static constexpr bool is_amd = Target::is_amd;
  static constexpr bool has_matrix_unit = ForValues::has_matrix_unit;
  /// Whether several lanes hold each element of an operand.
  static constexpr bool has_bulky_operands = sizeof(typename ForValues::B) * Target::wave_size >
                                             sizeof(ValueElement) * ForValues::n* ForValues::k;
  /// Only ldmatrix can transpose V as it reads, and only 16-bit V. Otherwise the copy does.
  static constexpr bool transposes_values = is_amd || !has_matrix_unit || !is_half<ValueElement>;

  using Logits = WaveTile<ForValues, wave_queries, keys>;

  /// Reading Q again for every tile would take much of AMD's bandwidth of shared memory.
  static constexpr int query_registers =
      Logits::down * depth / ForLogits::k * sizeof(typename ForLogits::A) / 4;
  static constexpr int output_registers = wave_queries * value_size / Target::wave_size;
  /// Bulky operands leave too few to widen V beside a large Q.
  static constexpr int most_query_registers = has_bulky_operands && quantized_values ? 48 : 64;
  static constexpr bool holds_queries = is_amd && has_matrix_unit &&
                                        query_registers <= most_query_registers &&
                                        query_registers + output_registers <= 128;
  /// Two waves on each of CDNA's SIMDs leave each 256 registers, none of them an AGPR. Unless told
  /// 1, nvcc gives up registers for an occupancy that it does not reach.
  static constexpr int least_occupancy = Target::wave_size == 64 ? 2 : 1;
  /// What a thread of the ping-pong's copy takes of a key.
  static constexpr int piece_bytes = keys * depth * key_bytes / (2 * threads);
  /// Whether those two waves take turns at the matrix unit. One routine then copies K and V, so
  /// they must have the same size and need no widening.
  static constexpr bool ping_pongs =
      Target::wave_size == 64 && waves == 8 && stages == 2 && holds_queries && !drops &&
      depth == value_size && key_bytes == sizeof(KeyElement) &&
      std::is_same_v<ForLogits, ForValues> && (piece_bytes == 8 || piece_bytes == 16);
  /// The largest tile leaves no registers for score modifiers or scales for each key.
  static constexpr bool is_plain = ping_pongs && wave_queries * keys > 2048;

  template <int rows, int columns = depth>
  using RowTile =
      std::conditional_t<is_amd && has_matrix_unit, SwizzledTile<KeyElement, rows, columns>,
                         PaddedTile<KeyElement, rows, columns>>;
  using KeyTile = RowTile<keys>;
  using ValueTile = std::conditional_t<
      !transposes_values, PaddedTile<ValueElement, keys, value_size>,
      std::conditional_t<has_matrix_unit,
                         SwizzledTile<ValueElement, value_size, keys,
                                      (ping_pongs ? piece_bytes : 16) / value_bytes>,
                         PaddedTile<ValueElement, value_size, keys>>>;

  struct KeyTiles {
    KeyTile k[stages];
    ValueTile v[stages];
  };
  struct AllTiles : KeyTiles {
    RowTile<queries> q;
  };
  using Tiles = std::conditional_t<holds_queries, KeyTiles, AllTiles>;

  // These two alias the tiles' shared memory.
  static constexpr int row_room = sizeof(Tiles) / queries;
  using PassingQueries =
      RowTile<queries, part_that_fits(depth, slice_k<ForLogits>, row_room / sizeof(KeyElement))>;
  using OutputTile = SharedTile<float, queries, part_that_fits(value_size, 16, row_room / 4 - 4)>;

  struct NoMasks {};
  struct Masks {
    /// A wave may draw the next while another still reads this.
    QK_DEVICE DropoutMask<queries, keys>& mask_of(int step) { return masks[step & 1]; }
    DropoutMask<queries, keys> masks[2];
  };

  struct Shared : std::conditional_t<drops, Masks, NoMasks> {
    QK_DEVICE KeyTile& keys_of(int step) { return tiles.k[step & (stages - 1)]; }
    QK_DEVICE ValueTile& values_of(int step) { return tiles.v[step & (stages - 1)]; }

    union {
      PassingQueries passing_queries;
      Tiles tiles;
      OutputTile output;
    };
    KeyTable<keys, has_scales> table;
    float mean_logits[queries];
    /// What rare paths need of these two is read from here, and so takes no registers.
    QueryTile tile;
    float softcap;
    std::uint32_t has_bad_page;
  };

  QK_DEVICE static int first_row_of_wave() {
    return thread_index() / Target::wave_size * wave_queries;
  }

  static_assert(ForLogits::wave_size == Target::wave_size);
  static_assert(std::is_same_v<typename ForLogits::C::Layout, typename ForValues::C::Layout>);
  static_assert(sizeof(Shared) <= Target::shared_bytes, "the tiles must fit in shared memory");
  static_assert(queries % (waves * ForLogits::m) == 0, "a wave takes whole instructions' rows");
  static_assert(keys % slice_k<ForValues> == 0, "a tile has whole instructions' keys");
  static_assert(keys <= threads, "each key has a thread that looks it up");
  static_assert(attention_scale_block % keys == 0, "a tile's keys lie in one block of scales");
  static_assert(stages == 1 || stages == 2);
};

}  // namespace quantkernels::gpu::portable::attention
