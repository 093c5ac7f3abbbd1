// The offsets and scales of each tile's keys. A few threads find them two tiles ahead, so that the
// copies are the same for dense, varlen and paged keys and never wait for a page table.
#pragma once

#include <cstdint>

#include "gpu/portable/attention/schedule.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::portable::attention {

/// A key that is masked for the whole block is replaced by the nearest unmasked one. So nothing
/// else is ever read, and no copy needs a bounds check.
template <int keys, bool has_scales>
struct alignas(16) KeyRows {
  std::int64_t k_offsets[keys];  ///< In elements
  std::int64_t v_offsets[keys];
  float k_scales[has_scales ? keys : 1];
  float v_scales[has_scales ? keys : 1];
};

/// In shared memory. Step s takes the keys from s × `keys` on, which lie in one block of scales.
template <int keys, bool has_scales>
struct KeyTable {
  QK_DEVICE KeyRows<keys, has_scales>& of(int step) {
    return stages[static_cast<unsigned>(step) % 3];
  }

  KeyRows<keys, has_scales> stages[3];
};

/// Of a tile of K or V.
struct TileScales {
  const float* of_keys;
  const float& first;  ///< It serves for all, unless they vary.
  bool vary;
};

QK_DEVICE std::int64_t offset_of(const HeadTensor& tensor, KeyPlace place, int head) {
  return place.batch * tensor.batch_stride + place.token * tensor.token_stride +
         head * tensor.head_stride;
}

/// Whether the keys of one tile may have different scales.
inline bool varies_within_tile(const AttentionProblem& problem, const HeadScales& scales,
                               int tile_keys) {
  const bool spans_pages = problem.is_paged() && problem.page_size.value() % tile_keys != 0;
  return scales.is_per_token() ||
         (spans_pages && (scales.batch_stride != 0 || scales.block_stride != 0));
}

/// A thread's part in filling the table, for a block with visible keys and no bad page.
template <int keys, bool has_scales, int threads>
class KeyWalk {
 public:
  QK_DEVICE KeyWalk(const AttentionProblem& problem, const QueryTile& tile, int step) {
    fetch_page(problem, tile, step);
  }

  /// Writes this tile's offsets and the previous one's scales. Only the next call awaits its loads.
  QK_DEVICE void advance(KeyTable<keys, has_scales>& table, const AttentionProblem& problem,
                         const QueryTile& tile, int step) {
    const int own = own_column();
    if (own < 0) return;
    const int key = own_key(tile, step);
    const KeyPlace place = problem.place_of(tile.sequence, key, page_);
    table.of(step).k_offsets[own] = offset_of(problem.k, place, tile.kv_head);
    table.of(step).v_offsets[own] = offset_of(problem.v, place, tile.kv_head);
    if constexpr (has_scales) {
      table.of(step + 2).k_scales[own] = k_scale_;
      table.of(step + 2).v_scales[own] = v_scale_;
      k_scale_ = problem.k_scale(tile.sequence, place, tile.kv_head);
      v_scale_ = problem.v_scale(tile.sequence, place, tile.kv_head);
    }
    fetch_page(problem, tile, step + 1);
  }

 private:
  /// The last threads do this work, since they may have less to copy. Negative in the others.
  QK_DEVICE static int own_column() { return unhoisted_thread_index() - (threads - keys); }

  QK_DEVICE static int own_key(const QueryTile& tile, int step) {
    const int key = step * keys + own_column();
    return key < tile.keys.begin ? tile.keys.begin : key < tile.keys.end ? key : tile.keys.end - 1;
  }

  QK_DEVICE void fetch_page(const AttentionProblem& problem, const QueryTile& tile, int step) {
    if (!problem.is_paged()) return;
    const int entry = problem.page_size.divide(own_key(tile, step)).quotient;
    page_ = static_cast<int>(problem.page_table.at(tile.sequence.index, entry));
  }

  int page_ = 0;
  float k_scale_ = 1;
  float v_scale_ = 1;
};

}  // namespace quantkernels::gpu::portable::attention
