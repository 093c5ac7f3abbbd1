// Where a partition's rows go: to the output, or to the workspace if other partitions have the same
// rows.
#pragma once

#include "gpu/arch/exponential.hpp"
#include "gpu/portable/decode/schedule.hpp"

namespace quantkernels::gpu::portable::decode {

/// The whole block calls it, once the accumulators are in shared memory.
template <class Shape>
QK_DEVICE void store_partition(const Parameters& parameters, const typename Shape::Shared& shared) {
  constexpr int column_step = OutputVector::size * Shape::row_lanes;
  const Partials place = shared.place;
  const int thread = unhoisted_thread_index();
  const int first_column = thread % Shape::row_lanes * OutputVector::size;
  const int size = parameters.problem.value_size;
#pragma unroll 1
  for (int row = thread / Shape::row_lanes; row < place.rows;
       row += Shape::threads / Shape::row_lanes) {
    const auto total = shared.total[row];
    const SoftmaxRow softmax{total.softmax.max,
                             shared.is_valid ? total.softmax.sum : __builtin_nanf("")};
    const auto pv_at = [&](int column) {
      return *reinterpret_cast<const PartialVector*>(&shared.output.at[row][column]);
    };
    if (place.partitions == 1) {
      const OutputRow output(parameters.problem, place, shared.row[row].where,
                             {softmax, softmax.sum});
#pragma unroll 1
      for (int column = first_column; column < size; column += column_step) {
        output.store(column, pv_at(column), total.unit);
      }
    } else {
      const std::int64_t to = place.start_of(place.rank) + row;
      if (first_column == 0) parameters.workspace.softmax(to) = {softmax, softmax.sum};
      QK_UNROLL for (int step = 0; step < Shape::value_size; step += column_step) {
        const int column = first_column + step;
        if (column >= size) continue;
        parameters.workspace.output(to)[column / OutputVector::size] =
            normalized(softmax, pv_at(column), fast_reciprocal(softmax.sum), total.unit);
      }
    }
  }
}

}  // namespace quantkernels::gpu::portable::decode
