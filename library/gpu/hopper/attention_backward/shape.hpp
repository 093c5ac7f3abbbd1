// What the warps of one pass over attention's gradients share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gpu/arch/exponential.hpp"
#include "gpu/common/backward_tile_grid.hpp"
#include "gpu/hopper/async/pipeline.hpp"
#include "gpu/hopper/attention_backward/ragged_rows.hpp"
#include "gpu/hopper/wgmma/mma.hpp"
#include "problem/attention_backward.hpp"

namespace quantkernels::gpu::hopper::attention_backward {

/// The gradients that a pass sums. A block keeps those rows, and streams the other side past them.
/// So no two blocks add to one gradient, at the cost of computing P in each pass.
enum class Pass : std::uint8_t { queries, keys_and_values, keys, values };

inline constexpr int consumers = 2;
inline constexpr int kept_rows = consumers * warpgroup_rows;

struct Parameters {
  /// Q or K, and dO or V.
  RaggedRows kept_heads, kept_values, streamed_heads, streamed_values;
  AttentionBackwardProblem problem;
  void* workspace;
  BackwardTileGrid grid;
  int* tickets;       ///< Counts the works that blocks have taken.
  int section_heads;  ///< See `Producer::place_of`.
};

struct Work {
  int batch;
  int head;
  int first_row;  ///< Within its sequence
  int rows;
  int first_token;  ///< Within the tensor
  int steps;
  KeyRange live;  ///< Of the sequence

  /// A work with no steps still has zeros to store.
  QK_DEVICE int length() const { return rows; }
};

/// What only a masked tile, or a row whose LSE was too coarse, needs to know of a query.
struct Unusual {
  QK_DEVICE void apply(float& score, int key) const {
    score = static_cast<unsigned>(key - first_visible) < visible ? score - max : minus_infinity;
  }

  int first_visible;
  unsigned visible;
  float max;  ///< Otherwise 0
};

/// Of each of some queries. P is 2^((score − max) × scale − log_sum).
template <int count>
struct alignas(8) QueryFacts {
  Unusual unusual[count];
  float log_sum[count];
  float delta[count];
  bool has_max;
};

struct StreamedTile {
  int first_key;  ///< Of the keys that it has, or that it meets
  bool is_masked;
};

template <class Target, class ElementType, int head_columns, int value_columns, int step_rows,
          Pass pass>
struct PassShape {
  using Element = ElementType;
  static constexpr int head_size = head_columns;
  static constexpr int value_size = value_columns;
  static constexpr int streamed_rows = step_rows;
  static constexpr bool keeps_queries = pass == Pass::queries;
  static constexpr bool sums_heads = pass != Pass::values;
  static constexpr bool sums_values = pass == Pass::keys_and_values || pass == Pass::values;

  /// fp16's P is taken times 2 to this, which keeps a long row's out of the subnormals.
  static constexpr int headroom = sums_values && std::is_same_v<Element, Fp16> ? 14 : 0;

  using Loader = Role<0, 1>;
  using Consumers = Role<warpgroup_warps, consumers * warpgroup_warps>;
  static constexpr int threads = (1 + consumers) * warpgroup_size;
  static constexpr int producer_registers = 24;
  static constexpr int consumer_registers = 240;

  using KeptHeads = SharedTile<Element, kept_rows, head_size>;
  using KeptValues = SharedTile<Element, sums_heads ? kept_rows : 8, sums_heads ? value_size : 64>;
  using StreamedHeads = SharedTile<Element, streamed_rows, head_size>;
  using StreamedValues = SharedTile<Element, streamed_rows, value_size>;
  using Facts = QueryFacts<keeps_queries ? kept_rows : streamed_rows>;

  static constexpr int kept_bytes = KeptHeads::bytes + (sums_heads ? KeptValues::bytes : 0);
  static constexpr int step_bytes = StreamedHeads::bytes + StreamedValues::bytes;
  static constexpr int fixed_bytes =
      KeptHeads::bytes + KeptValues::bytes + 256 + (keeps_queries ? sizeof(Facts) : 0);
  static constexpr int stage_bytes = step_bytes + (keeps_queries ? 0 : sizeof(Facts));
  static constexpr int stages = std::min((Target::shared_bytes - fixed_bytes) / stage_bytes, 4);
  static_assert(stages >= 2, "the tiles must fit in shared memory");

  struct Shared {
    KeptHeads kept_heads;
    KeptValues kept_values;
    StreamedHeads heads[stages];
    StreamedValues values[stages];
    Facts facts[keeps_queries ? 1 : stages];
    StreamedTile tiles[stages];
    WorkQueue<Work, 2, Loader, Consumers> queue;
    Pipeline<1, Loader, Consumers> kept;
    Pipeline<stages, Loader, Consumers> streamed;
  };
  static_assert(sizeof(Shared) <= Target::shared_bytes);
};

}  // namespace quantkernels::gpu::hopper::attention_backward
