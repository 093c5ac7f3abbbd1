// One task of attention's backward pass, on one thread.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>

#include "cpu/attention/dropout.hpp"
#include "cpu/attention_backward/tile_pair.hpp"
#include "formats/chosen_type.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::attention_backward {
inline namespace HWY_NAMESPACE {

/// What all of a call's tasks share.
struct Call {
  const AttentionBackwardProblem& problem;
  attention::StoredFormat format;
  void* workspace;
  std::int64_t most_rows;
};

class Worker {
 public:
  Worker(const Call& call, const Task& task, Arena& arena)
      : problem_(call.problem),
        forward_(problem_.forward),
        workspace_(call.workspace),
        task_(task),
        pair_(problem_, call.format, task.sequence, arena),
        grad_q_(take_rows(arena, call.most_rows, forward_.head_size)),
        grad_k_(take_rows(arena, max_tile_keys, forward_.head_size)),
        grad_v_(take_rows(arena, max_tile_keys, forward_.value_size)) {}

  /// For a task of one head.
  void find_statistics() {
    for_each_block(task_.queries, [&](QueryRange queries) HWY_ATTR {
      pair_.load_queries(queries, task_.first_head);
      RowStatistics* const rows = statistics();
      for (int row = 0; row < pair_.rows(); ++row) {
        rows[row] = problem_.given_statistics(task_.sequence, queries.begin + row, pair_.head,
                                              grad_out_by_out(row), 1);
      }
      if (std::any_of(rows, rows + pair_.rows(), std::mem_fn(&RowStatistics::is_coarse))) {
        sum_coarse_rows(rows);
      }
      for (int row = 0; row < pair_.rows() && forward_.sinks.is_present; ++row) {
        rows[row].grad_sink =
            -rows[row].delta * std::exp(sink() - rows[row].max - rows[row].log_sum);
      }
    });
  }

  void differentiate() {
    const int queries = task_.queries.end - task_.queries.begin;
    if (task_.finds_queries)
      std::fill(grad_q_[0], grad_q_[std::int64_t{task_.heads} * queries], 0.0F);
    for (int first = task_.keys.begin; first < task_.keys.end; first += max_tile_keys) {
      differentiate_tile({first, std::min(first + max_tile_keys, task_.keys.end)});
    }
    for (int head = 0; task_.finds_queries && head < task_.heads; ++head) {
      store_rows(grad_q_.from(std::int64_t{head} * queries), queries, forward_.head_size,
                 forward_.softmax_scale, problem_.grad_q,
                 task_.sequence.query_offset + task_.queries.begin, task_.first_head + head);
    }
  }

 private:
  /// Blocks begin at multiples of their size, whatever the range.
  template <class Body>
  static void for_each_block(QueryRange queries, const Body& body) {
    for (int first = queries.begin; first < queries.end;) {
      const int end = std::min(round_up(first + 1, block_queries), queries.end);
      body(QueryRange{first, end});
      first = end;
    }
  }

  KeyRange live_part(KeyRange keys) const {
    return problem_.visible_part(task_.sequence, {0, task_.sequence.queries}, keys);
  }

  RowStatistics* statistics() const {
    return problem_.statistics(workspace_, task_.sequence, pair_.head) + pair_.queries.begin;
  }

  float sink() const {
    return forward_.sinks.is_present ? forward_.sinks.at(0, pair_.head) : attention::minus_infinity;
  }

  float grad_out_by_out(int row) const {
    std::array<float, max_head_size> out;
    with_built_type<float, Fp16, Bf16>(forward_.out_type, [&]<class Out>() HWY_ATTR {
      convert(AttentionProblem::query_row<const Out>(forward_.out, task_.sequence,
                                                     pair_.queries.begin + row, pair_.head),
              out.data(), forward_.value_size);
    });
    return static_cast<float>(std::transform_reduce(out.begin(), out.begin() + forward_.value_size,
                                                    pair_.grad_out[row], 0.0));
  }

  void sum_coarse_rows(RowStatistics* rows) {
    std::array<attention::OnlineSoftmax, block_queries> softmax{};
    attention::PerKey<float> ones;
    ones.fill(1);
    const KeyRange keys = problem_.visible_part(task_.sequence, pair_.queries, task_.keys);
    for (int first = keys.begin; first < keys.end; first += max_tile_keys) {
      pair_.load_keys({first, std::min(first + max_tile_keys, keys.end)}, task_.kv_head);
      pair_.find_scores();
      for (int row = 0; row < pair_.rows(); ++row) {
        const float max = pair_.make_logits(row);
        softmax[row].update(pair_.scores[row], pair_.columns(), max, ones.data());
      }
    }
    for (int row = 0; row < pair_.rows(); ++row) {
      const float max = std::max(softmax[row].max(), sink());
      const float sum =
          softmax[row].sum() * std::exp(softmax[row].max() - max) + std::exp(sink() - max);
      if (!rows[row].is_coarse() || sum == 0) continue;
      rows[row].max = max;
      rows[row].log_sum = std::log(sum);
    }
  }

  void differentiate_tile(KeyRange tile) {
    const int count = tile.end - tile.begin;
    if (task_.finds_keys) {
      std::fill(grad_k_[0], grad_k_[count], 0.0F);
      std::fill(grad_v_[0], grad_v_[count], 0.0F);
    }
    const KeyRange live = live_part(tile);
    QueryRange near = problem_.queries_near(task_.sequence, live);
    near = {std::max(near.begin, task_.queries.begin), std::min(near.end, task_.queries.end)};
    if (live.begin < live.end && near.begin < near.end) {
      pair_.load_keys(live, task_.kv_head);
      for (int head = 0; head < task_.heads; ++head) {
        for_each_block(near, [&](QueryRange queries) HWY_ATTR {
          const KeyRange visible = problem_.visible_part(task_.sequence, queries, live);
          if (visible.begin >= visible.end) return;
          pair_.keys.end = visible.end;
          pair_.load_queries(queries, task_.first_head + head);
          differentiate_pair(head, live.begin - tile.begin);
        });
      }
    }
    if (!task_.finds_keys) return;
    const int token = task_.sequence.key_offset + tile.begin;
    store_rows(grad_k_, count, forward_.head_size, forward_.softmax_scale, problem_.grad_k, token,
               task_.kv_head);
    store_rows(grad_v_, count, forward_.value_size, 1, problem_.grad_v, token, task_.kv_head);
  }

  /// `head` counts from the task's first, and the tile's first keys are `dead`.
  void differentiate_pair(std::int64_t head, int dead) {
    pair_.find_scores();
    pair_.find_grad_probs();
    for (int row = 0; row < pair_.rows(); ++row) differentiate_row(row);
    if (task_.finds_keys) {
      pair_.add_to_grad_v(grad_v_.from(dead));
      pair_.add_to_grad_k(grad_k_.from(dead));
    }
    if (task_.finds_queries) {
      const QueryRange all = task_.queries;
      pair_.add_to_grad_q(
          grad_q_.from(head * (all.end - all.begin) + pair_.queries.begin - all.begin));
    }
  }

  /// Turns its scores into P after dropout, and the gradient of P into that of the scores.
  HWY_INLINE void differentiate_row(int row) {
    const int count = pair_.columns();
    float* const probs = pair_.scores[row];
    float* const grads = pair_.grads[row];
    const float cap = forward_.softcap;
    for (int key = 0; key < count && cap != 0; key += lanes) {
      const Floats logits = hn::Mul(load(probs + key), floats(forward_.softmax_scale));
      const Floats tanh = hn::Div(attention::soft_cap(logits, cap), floats(cap));
      store(hn::NegMulAdd(tanh, tanh, floats(1)), cap_slopes_.data() + key);
    }
    pair_.make_logits(row);

    const bool drops = forward_.dropout.is_on();
    if (drops) {
      kept_.fill(1);
      attention::drop(forward_.dropout, task_.sequence.index, pair_.row_logits(row), pair_.keys,
                      kept_.data());
    }
    const RowStatistics given = statistics()[row];
    for (int key = 0; key < count; key += lanes) {
      const Floats prob = exp_nonpositive(
          hn::Sub(hn::Sub(load(probs + key), floats(given.max)), floats(given.log_sum)));
      const Floats kept = drops ? load(kept_.data() + key) : floats(1);
      store(hn::Mul(prob, kept), probs + key);
      store(hn::Mul(prob, hn::MulSub(load(grads + key), kept, floats(given.delta))), grads + key);
    }

    const BiasGradient& grad_bias = problem_.grad_bias;
    for (int key = 0; task_.finds_queries && grad_bias.is_present && key < count; ++key) {
      grad_bias.at(task_.sequence.index, pair_.head, pair_.queries.begin + row,
                   pair_.keys.begin + key) += grads[key];
    }
    for (int key = 0; key < count && cap != 0; key += lanes) {
      store(hn::Mul(load(grads + key), load(cap_slopes_.data() + key)), grads + key);
    }
  }

  void store_rows(Rows<float> sums, int count, int size, float factor, const HeadTensor& to,
                  int first_token, int head) const {
    with_built_type<float, Fp16, Bf16>(forward_.input_type, [&]<class T>() HWY_ATTR {
      for (int row = 0; row < count; ++row) {
        for (int at = 0; at < size; at += lanes) {
          store(hn::Mul(load(sums[row] + at), floats(factor)), sums[row] + at);
        }
        convert(sums[row], to.row<T>(task_.sequence.index, first_token + row, head), size);
      }
    });
  }

  const AttentionBackwardProblem& problem_;
  const AttentionProblem& forward_;
  void* workspace_;
  const Task& task_;
  TilePair pair_;
  Rows<float> grad_q_, grad_k_, grad_v_;
  attention::PerKey<float> cap_slopes_{};
  attention::PerKey<float> kept_{};
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::attention_backward
HWY_AFTER_NAMESPACE();
