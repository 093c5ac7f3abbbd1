// The split-KV merge kernel, which combines the partitions' results in a fixed order.
#pragma once

#include <algorithm>

#include "gpu/common/pdl.hpp"
#include "gpu/portable/decode/queries.hpp"
#include "gpu/portable/decode/results.hpp"

namespace quantkernels::gpu::portable::decode {

/// Some columns of a row.
struct PartialResult {
  SoftmaxRow softmax{lowest_float, 0};
  PartialVector values{};

  /// `values` is an unnormalised PV, and so is `other.values` times `unit`.
  QK_DEVICE void add(const PartialResult& other, float unit) {
    const float max = __builtin_fmaxf(softmax.max, other.softmax.max);
    const float decay = fast_exp2(softmax.max - max);
    const float other_decay = fast_exp2(other.softmax.max - max);
    softmax = {max, __builtin_fmaf(softmax.sum, decay, other_decay * other.softmax.sum)};
    QK_UNROLL for (int j = 0; j < OutputVector::size; ++j) {
      values.at[j] = __builtin_fmaf(values.at[j], decay, other_decay * unit * other.values.at[j]);
    }
  }

  /// The whole wave calls it.
  QK_DEVICE void add_lane(int mask) {
    PartialResult other{{shuffle_xor(softmax.max, mask), shuffle_xor(softmax.sum, mask)}};
    QK_UNROLL for (int j = 0; j < OutputVector::size; ++j) {
      other.values.at[j] = shuffle_xor(values.at[j], mask);
    }
    add(other, 1);
  }
};

/// With few partitions a block takes many columns; with many, a column takes several lanes.
template <class Target, int value_size, int threads>
__global__ void __launch_bounds__(threads) merge_partitions_kernel(const Parameters parameters) {
  constexpr int loads_at_once = 5;
  constexpr int row_items = value_size / OutputVector::size;
  pdl_release_and_wait();
  const Partials place = parameters.partials()[parameters.first_block + block_index()];
  if (place.partitions == 0) return;

  int lane_bits = 0;
  while ((1 << lane_bits) < Target::wave_size && (loads_at_once << lane_bits) < place.partitions) {
    ++lane_bits;
  }
  const int lanes = 1 << lane_bits;
  const int first_partition = thread_index() & (lanes - 1);
  const int share = (place.rows * row_items + place.partitions - 2) / (place.partitions - 1);
  const int end = std::min(place.rank * share, place.rows * row_items);
#pragma unroll 1
  for (int first = (place.rank - 1) * share; first < end; first += threads >> lane_bits) {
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
        const PartialVector* from = parameters.partial_row(
            place.start_of(std::min(partition + i * lanes, partitions - 1)) + row);
        loaded[i] = {{from->at[0], from->at[1]}, from[1 + column / OutputVector::size]};
      }
      QK_UNROLL for (int i = 0; i < loads_at_once; ++i) {
        if (partition + i * lanes < partitions) merged.add(loaded[i], loaded[i].softmax.sum);
      }
    }
#pragma unroll 1
    for (int mask = 1; mask < lanes; mask *= 2) merged.add_lane(mask);
    if (partitions > 0 && first_partition == 0) {
      const LogitRow where = query_of_row(parameters.schedule, place, row);
      OutputRow(parameters.problem, place, where, merged.softmax).store(column, merged.values, 1);
    }
  }
}

}  // namespace quantkernels::gpu::portable::decode
