// A stable counting sort of an MoE layer's slots by expert, in one launch.
//
// Each block ranks its own span of the slots. Instead of waiting for the others' counts it counts
// all the slots itself, which takes little time beside the GEMMs of that many rows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/divisor.hpp"
#include "base/integers.hpp"
#include "gpu/arch/memory.hpp"
#include "gpu/common/pdl.hpp"
#include "problem/moe.hpp"

namespace quantkernels::gpu::portable::moe {

struct SlotSort {
  static constexpr int threads = 256;
  static constexpr int most_blocks = 128;
  static constexpr int experts_per_thread = QK_MAX_EXPERTS / threads;

  struct Shared {
    int totals[QK_MAX_EXPERTS];
    int next_rows[QK_MAX_EXPERTS];
    int exchanged[threads];
  };

  MoeProblem problem;
  DivisorOf<int> top_k;
  int slots_per_block;
  IndexErrorFlag flag;

  QK_DEVICE int expert_of(int slot) const {
    const auto [token, place] = top_k.divide(slot);
    return problem.expert_of(token, place);
  }

  /// Leaves each expert's slots in `totals`, and in `next_rows` those before `first_slot`.
  QK_DEVICE void count(Shared& shared, int first_slot) const {
    for (int expert = thread_index(); expert < QK_MAX_EXPERTS; expert += threads) {
      shared.totals[expert] = shared.next_rows[expert] = 0;
    }
    block_barrier();
    constexpr int loads_in_flight = 8;
    for (int first = thread_index(); first < problem.slots(); first += loads_in_flight * threads) {
      int experts[loads_in_flight];
      QK_UNROLL for (int at = 0; at < loads_in_flight; ++at) {
        const int slot = first + at * threads;
        experts[at] = slot < problem.slots() ? expert_of(slot) : MoeProblem::no_row;
      }
      QK_UNROLL for (int at = 0; at < loads_in_flight; ++at) {
        if (experts[at] < 0) continue;
        increment_shared(shared.totals[experts[at]]);
        if (first + at * threads < first_slot) increment_shared(shared.next_rows[experts[at]]);
      }
    }
    block_barrier();
  }

  /// Adds each expert's first row to `next_rows`, and writes those rows out.
  QK_DEVICE void add_offsets(Shared& shared) const {
    const int first = thread_index() * experts_per_thread;
    int own = 0;
    QK_UNROLL for (int at = 0; at < experts_per_thread; ++at) own += shared.totals[first + at];
    shared.exchanged[thread_index()] = own;
    block_barrier();
    if (first < problem.experts) {
      int row = 0;
      for (int thread = 0; thread < thread_index(); ++thread) row += shared.exchanged[thread];
      QK_UNROLL for (int expert = first; expert < first + experts_per_thread; ++expert) {
        shared.next_rows[expert] += row;
        row += shared.totals[expert];
        if (block_index() == 0 && expert < problem.experts) problem.offsets[expert + 1] = row;
      }
    }
    if (block_index() == 0 && thread_index() == 0) problem.offsets[0] = 0;
    block_barrier();
  }

  /// Gives rows to as many slots as there are threads.
  QK_DEVICE void rank(Shared& shared, int first_slot) const {
    const int slot = first_slot + thread_index();
    const int expert = slot < problem.slots() ? expert_of(slot) : MoeProblem::no_row;
    shared.exchanged[thread_index()] = expert;
    block_barrier();
    int row = expert;
    if (expert >= 0) {
      row = shared.next_rows[expert];
      for (int thread = 0; thread < thread_index(); ++thread) {
        row += shared.exchanged[thread] == expert ? 1 : 0;
      }
    }
    if (slot < problem.slots()) problem.rows_of_slots[slot] = row;
    if (expert == MoeProblem::bad_row) flag.raise(IndexError::expert);
    block_barrier();
    if (expert >= 0) increment_shared(shared.next_rows[expert]);
  }
};

template <class Target>
__global__ void __launch_bounds__(SlotSort::threads) sort_slots_kernel(const SlotSort sort) {
  __shared__ SlotSort::Shared shared;
  const int first_slot = block_index() * sort.slots_per_block;
  pdl_release_and_wait();
  sort.count(shared, first_slot);
  sort.add_offsets(shared);
  for (int done = 0; done < sort.slots_per_block; done += SlotSort::threads) {
    sort.rank(shared, first_slot + done);
  }
}

/// For at least one slot.
template <class Target>
void sort_slots(const MoeProblem& problem, const Launch& call) {
  const int slots_per_block =
      round_up(ceil_div(problem.slots(), SlotSort::most_blocks), SlotSort::threads);
  launch<Target, sort_slots_kernel<Target>>(
      {.blocks = ceil_div(problem.slots(), slots_per_block),
       .threads = SlotSort::threads,
       .uses_pdl = true},
      call, SlotSort{problem, DivisorOf<int>(problem.top_k), slots_per_block, call.index_error});
}

}  // namespace quantkernels::gpu::portable::moe
