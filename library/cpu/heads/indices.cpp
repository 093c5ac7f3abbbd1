#include "cpu/heads/indices.hpp"

#include "base/messages.hpp"
#include "quantkernels/append_kv.h"

namespace quantkernels::cpu::heads {

void check_slots_and_positions(const AppendKvProblem& problem) {
  const Rope& rotary = problem.rotary;
  const bool has_queries = problem.parts[AppendKvProblem::queries].heads > 0;
  for (int pair = 0; pair < rotary.pairs; ++pair) {
    if (rotary.axis_of(pair) >= 0) continue;
    fail(Status::invalid, "rotary_axes[{}] is {}, but positions has {} rows; use one of them", pair,
         rotary.pair_axes.at(pair), rotary.axes);
  }
  for (int token = 0; token < problem.tokens; ++token) {
    const std::int64_t slot = problem.slots.at(token);
    if (problem.has_bad_slot(token)) {
      fail(Status::invalid, "slots[{}] is {}, but the cache has {} slots; use one, or -1 to skip",
           token, slot, problem.slot_count);
    }
    const bool turns = rotary.positions.is_present() && (has_queries || slot != QK_NO_SLOT);
    for (int axis = 0; turns && axis < rotary.axes; ++axis) {
      if (rotary.position_of(token, axis) >= 0) continue;
      fail(Status::invalid, "positions[{}{}] is {}, but cos and sin have {} rows; use one of them",
           rotary.pair_axes.is_present() ? formatted("{}, ", axis) : "", token,
           rotary.positions.at(axis, token), rotary.table_rows);
    }
  }
}

}  // namespace quantkernels::cpu::heads
