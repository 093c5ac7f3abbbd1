// The RowStatistics of a tile of queries, which the queries' kernel finds for both kernels.
#pragma once

#include "formats/chosen_type.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/portable/attention_backward/tile_pair.hpp"
#include "gpu/portable/row_vector.hpp"

namespace quantkernels::gpu::portable::attention_backward {

/// For the rows that pad a tile, whose P must be 0.
QK_DEVICE RowStatistics no_row() { return RowStatistics::of(minus_infinity, 0); }

/// A few adjacent lanes take each row.
template <class Shape>
QK_DEVICE void read_statistics(const AttentionBackwardProblem& problem, const Sequence& sequence,
                               const QueryTile& tile) {
  constexpr int lanes = Shape::threads / Shape::queries;
  const AttentionProblem& forward = problem.forward;
  const int row = thread_index() / lanes;
  const int query = tile(row).query;
  const auto* grad_out = AttentionProblem::query_row<const typename Shape::Element>(
      problem.grad_out, sequence, query, tile.head);
  float sum = 0;
#pragma unroll 1
  for (int column = thread_index() % lanes * vector_size; column < forward.value_size;
       column += lanes * vector_size) {
    const int count = forward.value_size - column;
    const RowVector<> gradient = load_vector(grad_out + column, 0, count);
    with_built_type<float, Fp16, Bf16>(forward.out_type, [&]<class Out>() QK_INLINED {
      const RowVector<> out = load_vector(
          AttentionProblem::query_row<const Out>(forward.out, sequence, query, tile.head) + column,
          0, count);
      QK_UNROLL for (int at = 0; at < vector_size; ++at) sum += gradient.at[at] * out.at[at];
    });
  }
  QK_UNROLL for (int mask = 1; mask < lanes; mask *= 2) sum += shuffle_xor(sum, mask);
  if (thread_index() % lanes != 0) return;
  TilePair<Shape>::shared().rows[row] =
      tile.queries.begin + row < tile.queries.end
          ? problem.given_statistics(sequence, query, tile.head, sum, log2_e)
          : no_row();
}

/// The same in every thread.
template <class Shape>
QK_DEVICE bool has_coarse_row() {
  bool is_found = false;
  for (int row = thread_index() % Shape::wave_size; row < Shape::queries; row += Shape::wave_size) {
    is_found |= TilePair<Shape>::shared().rows[row].is_coarse();
  }
  return largest_in_lanes<Shape::wave_size>(is_found ? 1 : 0, Shape::wave_size) != 0;
}

/// A row's softmax again, over some keys. The whole block calls it.
template <class Shape>
QK_DEVICE void sum_coarse_rows(const AttentionProblem& forward, const TilePair<Shape>& pair,
                               const QueryTile& tile, KeyRange keys) {
  using Scores = Shape::Scores;
  using Instruction = Shape::Instruction;
  const auto larger = [](float a, float b) { return __builtin_fmaxf(a, b); };
  const float sink =
      forward.sinks.is_present ? forward.sinks.at(0, tile.head) * log2_e : minus_infinity;
  float max[Scores::lane_rows];
  float sum[Scores::lane_rows];
  QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
    max[i] = larger(sink, lowest_float);
    sum[i] = fast_exp2(sink - max[i]);
  }

#pragma unroll 1
  for (int first_key = keys.begin; first_key < keys.end; first_key += Shape::keys) {
    block_barrier();
    pair.load_keys(first_key, forward.kv_head(tile.head));
    pair.wait_for_loads();
    if (!Shape::has_rows()) continue;
    const Scores logits = pair.logits(tile, first_key);
    QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
      float next = max[i];
      QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) next = larger(next, logits(i, j));
      next = reduce_across_row<Instruction>(next, larger);
      float own = 0;
      QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) own +=
          fast_exp2(logits(i, j) - next);
      sum[i] = sum[i] * fast_exp2(max[i] - next) +
               reduce_across_row<Instruction>(own, [](float a, float b) { return a + b; });
      max[i] = next;
    }
  }

  block_barrier();
  QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
    if (!Shape::has_rows() || Scores::first_column() != 0) break;
    RowStatistics& row = pair.shared().rows[pair.own_row(i)];
    if (!row.is_coarse() || sum[i] == 0) continue;
    row.max = max[i];
    row.log_sum = fast_log2(sum[i]);
  }
  block_barrier();
}

template <class Shape>
QK_DEVICE void save_statistics(const Parameters& parameters, const Sequence& sequence,
                               const QueryTile& tile) {
  const int query = tile.queries.begin + thread_index();
  if (query >= tile.queries.end) return;
  RowStatistics row = TilePair<Shape>::shared().rows[thread_index()];
  if (const PerHead& sinks = parameters.problem.forward.sinks; sinks.is_present) {
    row.grad_sink = -row.delta * fast_exp2(sinks.at(0, tile.head) * log2_e - row.max - row.log_sum);
  }
  parameters.problem.statistics(parameters.workspace, sequence, tile.head)[query] = row;
}

}  // namespace quantkernels::gpu::portable::attention_backward
