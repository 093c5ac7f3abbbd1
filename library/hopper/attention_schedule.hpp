// Which queries each persistent block attends for, and in what order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/arch/thread.hpp"
#include "numerics/divisor.hpp"
#include "numerics/integers.hpp"
#include "problem/attention.hpp"

namespace quantkernels::hopper {

/// One tile of one head's queries.
struct AttentionWork {
  int batch;
  int head;
  int kv_head;
  int first_query;
  int key_tiles;  ///< At least 1, even if the mask hides it.
};

/// Blocks take units of work in rotation, with no counter to reset between calls. Neighbouring
/// units share their keys, which then come from L2. Under a causal mask a unit is a long tile of
/// queries and its short mirror image, so that all units cost the same.
class AttentionSchedule {
 public:
  AttentionSchedule(const AttentionProblem& problem, int tile_queries, int multiprocessors)
      : query_tiles_(ceil_div(problem.queries, tile_queries)),
        pairs_(problem.causal && tile_count(problem, tile_queries) > multiprocessors),
        units_per_head_(pairs_ ? ceil_div(query_tiles_, 2) : query_tiles_),
        heads_(problem.heads),
        group_(problem.heads / problem.kv_heads),
        units_(static_cast<int>(units_per_head_.value() * problem.batches * problem.heads)),
        blocks_(std::min(units_, multiprocessors)) {}

  /// Must fit an int, with room to spare.
  static double tile_count(const AttentionProblem& problem, int tile_queries) {
    return 1.0 * problem.batches * problem.heads * ceil_div(problem.queries, tile_queries);
  }

  int blocks() const { return blocks_; }

  template <class Shape, class Visit>
  QK_DEVICE void for_each(const AttentionProblem& problem, Visit visit) const {
    bool is_mirror = false;
#pragma unroll 1
    for (int unit = gpu::block_index(); unit < units_;) {
      const auto [batch_and_head, rank] = divide(unit, units_per_head_);
      const auto [batch, head] = divide(batch_and_head, heads_);
      const int query_tile = is_mirror ? rank : query_tiles_ - 1 - rank;
      const int first_query = query_tile * Shape::queries;
      const int last_query = min(first_query + Shape::queries, problem.queries) - 1;
      const unsigned keys = max(problem.key_end(last_query), 1);
      visit(AttentionWork{batch, head, divide(head, group_).quotient, first_query,
                          static_cast<int>(ceil_div(keys, unsigned{Shape::keys}))});
      is_mirror = pairs_ && query_tile > rank;
      if (!is_mirror) unit += blocks_;
    }
  }

 private:
  struct Division {
    int quotient;
    int remainder;
  };

  QK_DEVICE static Division divide(unsigned number, const Divisor& divisor) {
    const auto [quotient, remainder] = divisor.divide(number);
    return {static_cast<int>(quotient), static_cast<int>(remainder)};
  }

  int query_tiles_;
  bool pairs_;
  Divisor units_per_head_;
  Divisor heads_;
  Divisor group_;
  int units_;
  int blocks_;
};

}  // namespace quantkernels::hopper
