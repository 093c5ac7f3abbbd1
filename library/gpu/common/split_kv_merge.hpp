// The split-KV merge kernel, which combines the partitions' results in a fixed order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/common/pdl.hpp"
#include "gpu/common/split_kv.hpp"

namespace quantkernels::gpu::inline common {

/// Some columns of a row.
struct PartialResult {
  PartialSoftmax softmax{{lowest_float, 0}, 0};
  PartialVector values{};

  /// `values` is an unnormalised PV, and so is `other.values` times `unit`.
  QK_DEVICE void add(const PartialResult& other, float unit) {
    const auto [row, exact_sum] = other.softmax;
    const float max = __builtin_fmaxf(softmax.row.max, row.max);
    const float decay = fast_exp2(softmax.row.max - max);
    const float other_decay = fast_exp2(row.max - max);
    softmax = {{max, __builtin_fmaf(softmax.row.sum, decay, other_decay * row.sum)},
               __builtin_fmaf(softmax.exact_sum, decay, other_decay * exact_sum)};
    QK_UNROLL for (int j = 0; j < OutputVector::size; ++j) {
      values.at[j] = __builtin_fmaf(values.at[j], decay, other_decay * unit * other.values.at[j]);
    }
  }

  /// By a mask, since the compiler would move the loads behind a branch, one after another.
  QK_DEVICE void clear_unless(bool is_kept) {
    const auto apply = [mask = is_kept ? ~0U : 0U](float& number) {
      number = detail::bit_cast<float>(detail::bit_cast<std::uint32_t>(number) & mask);
    };
    apply(softmax.row.sum);
    apply(softmax.exact_sum);
    QK_UNROLL for (float& value : values.at) apply(value);
  }

  /// The whole wave calls it.
  QK_DEVICE void add_lane(int mask) {
    PartialResult other{{{shuffle_xor(softmax.row.max, mask), shuffle_xor(softmax.row.sum, mask)},
                         shuffle_xor(softmax.exact_sum, mask)}};
    QK_UNROLL for (int j = 0; j < OutputVector::size; ++j) {
      other.values.at[j] = shuffle_xor(values.at[j], mask);
    }
    add(other, 1);
  }
};

struct MergeParameters {
  AttentionProblem problem;
  SplitKvWorkspace workspace;
  DivisorOf<int> group;
  std::int64_t first_block;
};

/// With few partitions a block takes many columns; with many, a column takes several lanes.
template <class Target, int value_size, int threads, int spread, int loads_at_once>
__global__ void __launch_bounds__(threads, spread)
    merge_partitions_kernel(const MergeParameters parameters) {
  constexpr int row_items = value_size / OutputVector::size;
  const SplitKvWorkspace& workspace = parameters.workspace;
  const std::int64_t block = parameters.first_block + block_index();
  pdl_release_and_wait();
  const Partials place = workspace.partials(block / spread);
  if (place.partitions == 0) return;

  int lane_bits = 0;
  while ((1 << lane_bits) < Target::wave_size && (loads_at_once << lane_bits) < place.partitions) {
    ++lane_bits;
  }
  const int lanes = 1 << lane_bits;
  const int first_partition = thread_index() & (lanes - 1);
  const int workers = (place.partitions - 1) * spread;
  const int share = (place.rows * row_items + workers - 1) / workers;
  const int begin = ((place.rank - 1) * spread + static_cast<int>(block % spread)) * share;
  const int end = std::min(begin + share, place.rows * row_items);
#pragma unroll 1
  for (int first = begin; first < end; first += threads >> lane_bits) {
    const int item = first + (thread_index() >> lane_bits);
    const int row = item / row_items;
    const int column = item % row_items * OutputVector::size;
    const int partitions =
        item < end && column < parameters.problem.value_size ? place.partitions : 0;
    PartialResult merged;
#pragma unroll 1
    for (int partition = first_partition; partition < partitions;
         partition += loads_at_once * lanes) {
      PartialResult loaded[loads_at_once];
      QK_UNROLL for (int i = 0; i < loads_at_once; ++i) {
        const auto from = place.start_of(std::min(partition + i * lanes, partitions - 1)) + row;
        loaded[i] = {workspace.softmax(from), workspace.output(from)[column / OutputVector::size]};
        loaded[i].clear_unless(partition + i * lanes < partitions);
      }
      QK_UNROLL for (const PartialResult& each : loaded) merged.add(each, each.softmax.row.sum);
    }
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) merged.add_lane(mask);
    if (partitions > 0 && first_partition == 0) {
      const LogitRow where = packed_row(parameters.group, place.kv_head, place.first_row + row);
      OutputRow(parameters.problem, place, where, merged.softmax).store(column, merged.values, 1);
    }
  }
}

/// Each block of the kernel that made the partitions gets `spread` blocks of `threads`, which fit
/// on one compute unit. A thread reads `loads_at_once` partitions together.
template <class Target, int value_size, int threads, int spread = 1, int loads_at_once = 5>
void merge_partitions(const AttentionProblem& problem, const SplitKvWorkspace& workspace,
                      const DivisorOf<int>& group, const Launch& call) {
  MergeParameters parameters{problem, workspace, group, 0};
  launch_blocks<Target,
                merge_partitions_kernel<Target, value_size, threads, spread, loads_at_once>>(
      workspace.blocks() * spread, threads, call, parameters);
}

}  // namespace quantkernels::gpu::inline common
