// Where a partition's rows go: to the output, or to the workspace if other partitions have the same
// rows.
#pragma once

#include "gpu/arch/exponential.hpp"
#include "gpu/common/attention_output.hpp"
#include "gpu/portable/decode/schedule.hpp"

namespace quantkernels::gpu::portable::decode {

/// `pv` is in multiples of `unit`. A fully masked row gets 0, even if V had NaN.
QK_DEVICE PartialVector normalized(SoftmaxRow row, PartialVector pv, float factor, float unit) {
  QK_UNROLL for (float& value : pv.at) value = row.sum == 0 ? 0 : value * factor * unit;
  return pv;
}

/// A row of the output, given its softmax over all the keys.
class OutputRow {
 public:
  QK_DEVICE OutputRow(const AttentionProblem& problem, const Partials& place, LogitRow where,
                      SoftmaxRow softmax)
      : problem_(problem),
        where_(where),
        softmax_(softmax),
        end_(end_row(problem, where.head, softmax)) {
    sequence_.index = place.sequence;
    sequence_.query_offset = place.query_offset;
  }

  /// The first column brings the LSE with it.
  QK_DEVICE void store(int column, const PartialVector& pv, float unit) const {
    if (problem_.lse.data != nullptr && column == 0) {
      *AttentionProblem::query_row<float>(problem_.lse, sequence_, where_.query, where_.head) =
          end_.lse;
    }
    store_output(problem_, sequence_, where_, column, normalized(softmax_, pv, end_.factor, unit));
  }

 private:
  const AttentionProblem& problem_;
  Sequence sequence_{};
  LogitRow where_;
  SoftmaxRow softmax_;
  RowEnd end_;
};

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
      const OutputRow output(parameters.problem, place, shared.row[row].where, softmax);
#pragma unroll 1
      for (int column = first_column; column < size; column += column_step) {
        output.store(column, pv_at(column), total.unit);
      }
    } else {
      PartialVector* to = parameters.partial_row(place.start_of(place.rank) + row);
      if (first_column == 0) to[0] = {{{softmax.max, softmax.sum}}};
      QK_UNROLL for (int step = 0; step < Shape::value_size; step += column_step) {
        const int column = first_column + step;
        if (column >= size) continue;
        to[1 + column / OutputVector::size] =
            normalized(softmax, pv_at(column), fast_reciprocal(softmax.sum), total.unit);
      }
    }
  }
}

}  // namespace quantkernels::gpu::portable::decode
