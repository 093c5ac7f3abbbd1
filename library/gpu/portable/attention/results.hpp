// Where a block's results go: to the output, or to the workspace if it has only some of the keys.
#pragma once

#include "gpu/common/attention_output.hpp"
#include "gpu/portable/attention/block.hpp"

namespace quantkernels::gpu::portable::attention {

/// Gives the factor that normalises a row's PV. The thread that `records` writes its LSE, or for
/// the merge its softmax.
QK_DEVICE float finish_row(const BlockParameters& parameters, const QueryTile& tile, int index,
                           SoftmaxRow softmax, bool records) {
  const AttentionProblem& problem = parameters.problem;
  records = records && index < tile.rows;
  if (tile.partitions > 1) {
    if (records) parameters.workspace.softmax(tile.partial_row + index) = {softmax, softmax.sum};
    return 1 / softmax.sum;
  }
  const auto [query, head] = tile.row(index);
  const RowEnd end = end_row(problem, head, softmax);
  if (records && problem.lse.data != nullptr) {
    *AttentionProblem::query_row<float>(problem.lse, tile.sequence, query, head) = end.lse;
  }
  return end.factor;
}

/// Copies the columns from `first` on out of shared memory, where neighbouring threads can take
/// neighbouring elements.
template <int threads, class Staged>
QK_DEVICE void store_columns(const BlockParameters& parameters, const QueryTile& tile,
                             const Staged& staged, int first) {
  constexpr int row_vectors = Staged::columns / OutputVector::size;
#pragma unroll 1
  for (int index = thread_index(); index < tile.rows * row_vectors; index += threads) {
    const int row = index / row_vectors;
    const int column = first + index % row_vectors * OutputVector::size;
    const auto vector = OutputVector::read(&staged.at[row][column - first]);
    if (tile.partitions == 1) {
      store_output(parameters.problem, tile.sequence, tile.row(row), column, vector);
    } else if (column < parameters.problem.value_size) {
      parameters.workspace.output(tile.partial_row + row)[column / OutputVector::size] = {vector};
    }
  }
}

}  // namespace quantkernels::gpu::portable::attention
