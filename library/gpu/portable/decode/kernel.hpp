// The decode kernel. A block streams a partition of the KV cache past a GQA group's few rows.
#pragma once

#include "gpu/common/sequence_check.hpp"
#include "gpu/portable/decode/kv_cache.hpp"
#include "gpu/portable/decode/mma.hpp"
#include "gpu/portable/decode/partitions.hpp"
#include "gpu/portable/decode/queries.hpp"
#include "gpu/portable/decode/results.hpp"
#include "gpu/portable/decode/softmax.hpp"

namespace quantkernels::gpu::portable::decode {

template <class Shape>
QK_DEVICE void attend(const Parameters& parameters, const Partition& partition) {
  const AttentionProblem& problem = parameters.problem;
  auto& shared = shared_memory<typename Shape::Shared>();

  KvCacheReader<Shape> cache(parameters, shared, partition);
  // Any sooner, the merge kernel's start would slow this one's way to its first loads.
  let_next_kernel_start();
  float key_scale = 1;
  float value_scale = 1;
  if (Shape::has_scales && !parameters.has_fine_scales && cache.tiles() > 0) {
    key_scale = problem.k_scales.at(partition.sequence.k_scale_row, 0, partition.place.kv_head);
    value_scale = problem.v_scales.at(partition.sequence.v_scale_row, 0, partition.place.kv_head);
  }
  if (thread_index() == 0) {
    shared.place = partition.place;
    shared.is_valid = partition.sequence.is_valid;
  }
  QueryReader<Shape>(parameters, partition).read(shared);
  block_barrier();

  const WaveQueries<Shape> queries(shared.queries());
  const WaveLogits<Shape> logits(parameters, shared, partition, key_scale);
  static_assert(OnlineSoftmax<Softmax<Shape>>);
  Softmax<Shape> softmax(parameters.has_fine_scales, value_scale);
  Output<Shape> output;
#pragma unroll 1
  for (int tile = 0; tile < cache.tiles(); ++tile) {
    auto& stage = cache.wait(tile);
    auto scores = queries.times(stage.k(), shared);
    logits.apply(scores, partition.keys.begin + tile * Shape::keys, cache.scales(tile));
    output.add(softmax.update(scores, cache.scales(tile)), stage.v());
  }

  // By way of shared memory, so that every thread has columns of a row that exists.
  block_barrier();
  output.store(shared);
  softmax.store(shared);
  if (Shape::wave() == 0 && cache.found_bad_page() && Shape::lane() == 0) {
    shared.is_valid = false;
    parameters.index_error.raise(IndexError::page);
  }
  block_barrier();
  store_partition<Shape>(parameters, shared);
}

template <class Shape>
QK_HOST_DEVICE int checking_blocks(const AttentionProblem& problem) {
  return problem.has_lengths() ? ceil_div(problem.batches, +Shape::wave_size) : 0;
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads, 1) decode_kernel(const Parameters parameters) {
  wait_for_previous_kernel();
  // Blocks past the schedule's check the lengths, which would hold up one that also attends.
  const std::int64_t checker = parameters.first_block + block_index() - parameters.schedule.blocks;
  if (checker >= 0) [[unlikely]] {
    if (Shape::wave() == 0) {
      report_bad_sequences<Shape::wave_size>(parameters.problem, parameters.index_error, checker,
                                             checking_blocks<Shape>(parameters.problem));
    }
    return;
  }

  BlockPartitions<Shape> partitions(parameters);
  const bool keeps_records = parameters.schedule.splits() && thread_index() == 0;
  if (keeps_records) parameters.workspace.partials(partitions.block()) = {};
  for (Partition partition{}; partitions.next(partition);) {
    if (keeps_records && partition.place.rank > 0)
      parameters.workspace.partials(partitions.block()) = partition.place;
    attend<Shape>(parameters, partition);
  }
}

}  // namespace quantkernels::gpu::portable::decode
