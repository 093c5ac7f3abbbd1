// How the decode kernel divides a tile of its work among a block's waves.
#pragma once

#include <algorithm>
#include <cstddef>

#include "gpu/arch/landing_tile.hpp"
#include "gpu/common/logit_transform.hpp"
#include "gpu/common/online_softmax.hpp"
#include "gpu/portable/decode/schedule.hpp"
#include "gpu/portable/shared_tile.hpp"
#include "gpu/portable/wave_tile.hpp"

namespace quantkernels::gpu::portable::decode {

/// What a kernel's code depends on. Q's type and the scale modes are not among it.
///
/// A row is one query of one head. A block's waves divide the columns of K and V. The usual block
/// has one wave, and so waits for no other.
template <class TargetType, class CacheType, class InstructionType, int head_columns, int key_count,
          int wave_count, int stage_count>
struct BlockShape {
  using Target = TargetType;
  using Cache = CacheType;
  using Instruction = InstructionType;
  using Element = Instruction::Element;

  static constexpr int head_size = head_columns;
  static constexpr bool is_mla = head_size > max_head_size;
  static constexpr int value_size = std::min(head_size, max_head_size);
  static constexpr int rows = Instruction::m;
  static constexpr int keys = key_count;
  static constexpr int waves = wave_count;
  static constexpr int wave_size = Instruction::wave_size;
  static constexpr int threads = waves * wave_size;
  /// Reading Q and writing results, a block takes four rows at a time, or more.
  static constexpr int row_lanes = std::min({threads / 4, head_size / 8, wave_size});

  static constexpr bool has_scales = is_quantized<Cache>;
  /// An 8-bit tile is loaded as pairs, so that one load gives the operands of two instructions.
  static constexpr int widening = sizeof(Element) / sizeof(Cache);  // NOLINT(*-sizeof-*)
  static constexpr int load_columns = Instruction::k * widening;

  /// The tiles that are on their way while one is in use.
  static constexpr int tiles_ahead = stage_count - 1;
  /// Without asynchronous copies, the next tile waits in registers.
  static constexpr int shared_stages = has_async_copy ? stage_count : 1;

  using Scores = WaveTile<Instruction, rows, keys>;
  using KeyTile = LandingTile<Instruction, keys, head_size / widening>;
  using QueryTile = SharedTile<Element, rows, head_size>;

  struct Stage {
    KeyTile tiles[is_mla ? 1 : 2];

    QK_DEVICE KeyTile& k() { return tiles[0]; }
    QK_DEVICE KeyTile& v() { return tiles[is_mla ? 0 : 1]; }
  };

  /// Null for a key that must not be read.
  struct alignas(16) KeyAddresses {
    const Cache* k;
    const Cache* v;
  };

  struct alignas(16) KeyScales {
    float k[keys];
    float v[keys];
  };

  struct Row {
    LogitRow where;
    float scale;         ///< Of its values in the tile of Q
    float mean_product;  ///< Of those values and K's mean, if that must be restored
  };

  struct Total {
    SoftmaxRow softmax;
    float unit;  ///< Of the output
  };

  struct alignas(16) FourFloats {
    float at[4];
  };

  struct Shared {
    union {
      Stage stages[shared_stages];
      std::byte room_for_queries[(shared_stages - 1) * sizeof(Stage) + sizeof(QueryTile)];
      SharedTile<float, rows, value_size> output;
    };
    KeyAddresses addresses[stage_count][keys];
    KeyScales scales[has_scales ? stage_count : 1];
    Row row[rows];
    Total total[rows];
    /// These wait here for the end of a partition, which saves registers.
    Partials place;
    bool is_valid;
    FourFloats slice_scores[waves][waves > 1 ? rows* keys / wave_size / 4 : 1]
                           [waves > 1 ? wave_size : 1];

    /// Q passes through the stage that is filled last.
    QK_DEVICE QueryTile& queries() {
      return *reinterpret_cast<QueryTile*>(&stages[shared_stages - 1]);
    }
  };

  /// NVIDIA keeps this much shared memory for each block, beside the most that one may use.
  static constexpr int reserved_bytes = has_async_copy ? 1024 : 0;
  /// So many waves on a multiprocessor leave each about 256 registers.
  static constexpr int resident_waves = Target::is_amd && wave_size == 32 ? 16 : 8;
  static constexpr int resident_blocks =
      std::clamp<int>((Target::shared_bytes + reserved_bytes) / (sizeof(Shared) + reserved_bytes),
                      1, ceil_div(resident_waves, waves));

  QK_DEVICE static int wave() { return waves == 1 ? 0 : thread_index() / wave_size; }
  QK_DEVICE static int lane() { return thread_index() % wave_size; }

  static_assert(wave_size == Target::wave_size);
  static_assert(sizeof(Shared) <= Target::shared_bytes, "the tiles must fit in shared memory");
  static_assert(rows >= max_decode_queries, "a head's queries fit in one tile of rows");
  static_assert(keys <= wave_size, "a lane finds one key of a tile");
  static_assert(tiles_ahead == 1 || (tiles_ahead > 1 && has_async_copy));
};

}  // namespace quantkernels::gpu::portable::decode
