// Which tile of which sequence's queries, or keys, a block of attention's backward pass takes.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "gpu/arch/thread.hpp"
#include "problem/attention.hpp"

namespace quantkernels::gpu::inline common {

/// Tiles are numbered through the batch as slots. With varlen, sequence i's begin at
/// `starts[i] / tile + i`, so the slots grow with the tokens and not with the longest sequence.
class BackwardTileGrid {
 public:
  struct Place {
    int batch;
    int first;  ///< It may lie outside the sequence.
    int head;
  };

  struct Axis {
    Indices starts;
    int tokens;
    int bound;
    int tile;
  };

  BackwardTileGrid(const Axis& axis, int batches, int heads)
      : axis_(axis),
        batches_(batches),
        heads_(heads),
        tiles_each_(ceil_div(axis.bound, axis.tile)),
        slots_(std::int64_t{batches} * tiles_each_) {
    const std::int64_t varlen_slots = axis.tokens / axis.tile + batches;
    is_varlen_ = axis.starts.is_present() && varlen_slots < slots_;
    if (is_varlen_) slots_ = varlen_slots;
  }

  QK_HOST_DEVICE std::int64_t slots() const { return slots_; }
  QK_HOST_DEVICE std::int64_t blocks() const { return slots_ * heads_; }

  QK_DEVICE Place place(std::int64_t block) const {
    return place(block % slots_, static_cast<int>(block / slots_));
  }

  QK_DEVICE Place place(std::int64_t slot, int head) const {
    if (!is_varlen_) {
      return {static_cast<int>(slot / tiles_each_),
              static_cast<int>(slot % tiles_each_) * axis_.tile, head};
    }
    int batch = 0;
    for (int end = batches_; end - batch > 1;) {
      const int middle = batch + (end - batch) / 2;
      (first_slot(middle) <= slot ? batch : end) = middle;
    }
    return {batch, clamped(slot - first_slot(batch), -1, tiles_each_) * axis_.tile, head};
  }

 private:
  QK_DEVICE int first_slot(int batch) const {
    return clamped(axis_.starts.at(batch), 0, axis_.tokens) / axis_.tile + batch;
  }

  Axis axis_;
  int batches_;
  int heads_;
  int tiles_each_;
  std::int64_t slots_;
  bool is_varlen_;
};

/// It leaves out the axes that a bias's gradient joins.
inline BackwardTileGrid grid_of_queries(const AttentionProblem& forward, int tile,
                                        bool joins_batches = false, bool joins_heads = false) {
  return {{forward.cu_seqlens_q, forward.query_tokens, forward.queries, tile},
          joins_batches ? 1 : forward.batches,
          joins_heads ? 1 : forward.heads};
}

inline BackwardTileGrid grid_of_keys(const AttentionProblem& forward, int tile) {
  return {{forward.cu_seqlens_k, forward.key_tokens, forward.keys, tile},
          forward.batches,
          forward.kv_heads};
}

}  // namespace quantkernels::gpu::inline common
