// The two kernels. Each owns the gradient that it sums, so neither needs an atomic, at the cost of
// computing P and its gradient twice.
#pragma once

#include <algorithm>

#include "gpu/portable/attention_backward/statistics.hpp"

namespace quantkernels::gpu::portable::attention_backward {

/// A block keeps a tile of queries and streams their keys.
template <class Shape>
QK_DEVICE void differentiate_queries(const Parameters& parameters, const Sequence& sequence,
                                     const QueryTile& tile) {
  const AttentionBackwardProblem& problem = parameters.problem;
  const AttentionProblem& forward = problem.forward;
  const TilePair<Shape> pair(parameters, sequence);
  KeyRange keys = problem.visible_part(sequence, tile.queries, {0, sequence.keys});
  if (keys.begin < keys.end) keys.begin -= keys.begin % Shape::keys;

  block_barrier();
  pair.load_queries(tile);
  read_statistics<Shape>(problem, sequence, tile);
  pair.wait_for_loads();
  if (has_coarse_row<Shape>()) sum_coarse_rows(forward, pair, tile, keys);
  save_statistics<Shape>(parameters, sequence, tile);

  Gradient<Shape, Shape::queries, Shape::head_size> grad_q;
#pragma unroll 1
  for (int first_key = keys.begin; first_key < keys.end; first_key += Shape::keys) {
    pair.load_keys(first_key, forward.kv_head(tile.head));
    pair.draw_dropout(tile, first_key);
    pair.wait_for_loads();
    pair.template differentiate<false>(tile, first_key);
    block_barrier();
    grad_q.add(pair.shared().grad_scores, pair.shared().k);
    block_barrier();
  }
  grad_q.store(AttentionProblem::query_row<typename Shape::Element>(problem.grad_q, sequence,
                                                                    tile.queries.begin, tile.head),
               problem.grad_q.token_stride, tile.queries.end - tile.queries.begin,
               forward.head_size, forward.softmax_scale);
}

/// It runs first. Its grid leaves out the axes that the bias's gradient joins.
template <class Shape>
__global__ void __launch_bounds__(Shape::threads, 1) queries_kernel(const Parameters parameters) {
  const AttentionProblem& forward = parameters.problem.forward;
  const BiasGradient& grad_bias = parameters.problem.grad_bias;
  // Under a causal mask the last tiles take longest.
  const BackwardTileGrid::Place place = parameters.grid.place(
      parameters.grid.blocks() - 1 - (parameters.first_block + block_index()));
  const int end_batch = grad_bias.joins_batches ? forward.batches : place.batch + 1;
  const int end_head = grad_bias.joins_heads ? forward.heads : place.head + 1;
#pragma unroll 1
  for (int batch = place.batch; batch < end_batch; ++batch) {
    const Sequence sequence = forward.sequence(batch);
    if (place.first < 0 || place.first >= sequence.queries) continue;
    const QueryRange queries{place.first, std::min(place.first + Shape::queries, sequence.queries)};
#pragma unroll 1
    for (int head = place.head; head < end_head; ++head) {
      differentiate_queries<Shape>(parameters, sequence, {queries, head});
    }
  }
}

/// A block keeps a tile of keys, and streams the queries of each head in their GQA group.
template <class Shape>
__global__ void __launch_bounds__(Shape::threads, 1) keys_kernel(const Parameters parameters) {
  using Element = Shape::Element;
  const AttentionBackwardProblem& problem = parameters.problem;
  const AttentionProblem& forward = problem.forward;
  const BackwardTileGrid::Place place =
      parameters.grid.place(parameters.first_block + block_index());
  const Sequence sequence = forward.sequence(place.batch);
  if (place.first < 0 || place.first >= sequence.keys) return;
  const KeyRange keys{place.first, std::min(place.first + Shape::keys, sequence.keys)};
  const auto are_visible = [&](QueryRange queries) {
    const KeyRange visible = problem.visible_part(sequence, queries, keys);
    return queries.begin < queries.end && visible.begin < visible.end;
  };
  const TilePair<Shape> pair(parameters, sequence);
  auto& shared = pair.shared();
  QueryRange near = problem.queries_near(sequence, keys);
  if (are_visible(near)) {
    pair.load_keys(keys.begin, place.head);
  } else {
    near = {};
  }

  Gradient<Shape, Shape::keys, Shape::head_size> grad_k;
  Gradient<Shape, Shape::keys, Shape::value_size> grad_v;
#pragma unroll 1
  for (int head = place.head * problem.group(); head < (place.head + 1) * problem.group(); ++head) {
    const RowStatistics* saved = problem.statistics(parameters.workspace, sequence, head);
#pragma unroll 1
    for (int first = near.begin; first < near.end; first += Shape::queries) {
      const QueryTile tile{{first, std::min(first + Shape::queries, near.end)}, head};
      if (!are_visible(tile.queries)) continue;
      pair.load_queries(tile);
      if (const int row = thread_index(); row < Shape::queries) {
        shared.rows[row] = first + row < near.end ? saved[first + row] : no_row();
      }
      pair.draw_dropout(tile, keys.begin);
      pair.wait_for_loads();
      pair.template differentiate<true>(tile, keys.begin);
      block_barrier();
      grad_v.add_transposed(shared.probs, shared.grad_out);
      grad_k.add_transposed(shared.grad_scores, shared.q);
      block_barrier();
    }
  }

  // The keys may not have met a query.
  if constexpr (has_async_copy) wait_for_async_copies();
  const int token = sequence.key_offset + keys.begin;
  grad_k.store(problem.grad_k.row<Element>(sequence.index, token, place.head),
               problem.grad_k.token_stride, keys.end - keys.begin, forward.head_size,
               forward.softmax_scale);
  grad_v.store(problem.grad_v.row<Element>(sequence.index, token, place.head),
               problem.grad_v.token_stride, keys.end - keys.begin, forward.value_size,
               static_cast<float>(forward.dropout.keep_scale) / Shape::headroom);
}

}  // namespace quantkernels::gpu::portable::attention_backward
