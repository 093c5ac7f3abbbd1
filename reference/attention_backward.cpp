#include "reference/attention_backward.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "reference/trial.hpp"

namespace quantkernels::reference {
namespace {

double dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void add_multiple(Row& sum, double factor, const Row& row) {
  for (std::size_t at = 0; at < sum.size(); ++at) sum[at] += factor * row[at];
}

/// Some queries of a head, or some keys of a KV head.
struct Run {
  SequenceTokens sequence;
  std::int64_t head;
  Tokens tokens;
};

std::vector<Run> runs_of(const AttentionInputs& inputs, Tokens SequenceTokens::* axis,
                         std::int64_t heads, std::int64_t most) {
  std::vector<Run> all;
  for (std::int64_t batch = 0; batch < inputs.batches(); ++batch) {
    const SequenceTokens sequence = inputs.sequence(batch);
    const std::int64_t count = (sequence.*axis).size();
    for (std::int64_t head = 0; head < heads; ++head) {
      for (std::int64_t first = 0; first < count; first += rows_per_measure) {
        all.push_back({sequence, head, {first, std::min(first + rows_per_measure, count)}});
      }
    }
  }
  if (std::ssize(all) <= most) return all;
  std::vector<Run> spread;
  spread.reserve(most);
  for (std::int64_t index = 0; index < most; ++index) {
    spread.push_back(all[index * (std::ssize(all) - 1) / std::max<std::int64_t>(most - 1, 1)]);
  }
  return spread;
}

Row head_row(const HostTensor& tensor, std::int64_t batch, std::int64_t token, std::int64_t head) {
  const bool has_batches = tensor.shape().size() == 4;
  const std::int64_t first =
      tensor.index_of(has_batches ? Dims{batch, token, head, 0} : Dims{token, head, 0});
  return row_of(tensor, first / tensor.shape()[has_batches ? 3 : 2]);
}

struct Key {
  Key(const AttentionInputs& inputs, const SequenceTokens& sequence, std::int64_t index,
      std::int64_t kv_head)
      : index(index), k(inputs.head_size()), v(inputs.value_size()) {
    inputs.read_key(sequence, index, kv_head, k);
    inputs.read_value(sequence, index, kv_head, v);
  }

  std::int64_t index;
  Row k, v;
};

class Query {
 public:
  Query(const AttentionInputs& inputs, const BackwardInputs& given, const SequenceTokens& sequence,
        std::int64_t index, std::int64_t head)
      : q(inputs.head_size()),
        grad_out(head_row(given.grad_out, sequence.index, sequence.queries.begin + index, head)),
        visible(inputs.visible_keys(sequence, index)),
        inputs_(&inputs),
        position_{sequence.index, head, index, 0},
        diagonal_(inputs.diagonal_key(sequence, index)) {
    inputs.read_query(sequence, index, head, q);
    const Dims place{sequence.index, head, sequence.queries.begin + index};
    lse_ = broadcast_at(given.lse, place);
    delta_ = dot(grad_out, head_row(given.out, sequence.index, place[2], head)) -
             (given.grad_lse.is_present() ? broadcast_at(given.grad_lse, place) : 0);
    if (lse_ == -HUGE_VAL) visible = {};
  }

  struct Terms {
    double kept_probability;
    double grad_logit;
    double grad_dot;  ///< Of q · k
  };

  /// For a visible key.
  Terms with(const Key& key) const {
    const AttentionInputs& inputs = *inputs_;
    Dims position = position_;
    position[3] = key.index;
    double logit = inputs.scale() * dot(q, key.k);
    double slope = inputs.scale();
    if (const double cap = inputs.softcap; cap != 0) {
      slope /= std::pow(std::cosh(logit / cap), 2);
      logit = cap * std::tanh(logit / cap);
    }
    logit += inputs.bias_at(position);
    if (inputs.alibi_slopes.is_present()) {
      logit -= broadcast_at(inputs.alibi_slopes, {position[0], position[1]}) *
               static_cast<double>(std::abs(diagonal_ - key.index));
    }
    const double probability = std::exp(logit - lse_);
    const double kept = inputs.dropout_factor(position);
    const double grad_logit = probability * (kept * dot(grad_out, key.v) - delta_);
    return {probability * kept, grad_logit, grad_logit * slope};
  }

  double grad_sink(double sink) const {
    return lse_ == -HUGE_VAL ? 0 : -std::exp(sink - lse_) * delta_;
  }

  Row q, grad_out;
  Tokens visible;

 private:
  const AttentionInputs* inputs_;
  Dims position_;
  std::int64_t diagonal_;
  double lse_;
  double delta_;
};

class Checker {
 public:
  Checker(const AttentionInputs& inputs, const BackwardInputs& given, const Gradients& got)
      : inputs_(inputs), given_(given), got_(got), grad_bias_(got.bias.size()) {}

  void check_queries(const Run& run) {
    const SequenceTokens& sequence = run.sequence;
    std::vector<Key> keys;
    keys.reserve(sequence.keys.size());
    for (std::int64_t key = 0; key < sequence.keys.size(); ++key) {
      keys.emplace_back(inputs_, sequence, key, run.head / group());
    }
    of_q_.begin_part("grad_q in " + name_of(run));
    for (std::int64_t index = run.tokens.begin; index < run.tokens.end; ++index) {
      const Query query(inputs_, given_, sequence, index, run.head);
      Row want(inputs_.head_size());
      for (std::int64_t key = query.visible.begin; key < query.visible.end; ++key) {
        const Query::Terms terms = query.with(keys[key]);
        add_multiple(want, terms.grad_dot, keys[key].k);
        if (grad_bias_.empty()) continue;
        const Dims& shape = got_.bias.shape();
        grad_bias_[got_.bias.index_of(
            {sequence.index % shape[0], run.head % shape[1], index, key})] += terms.grad_logit;
      }
      add(of_q_, head_row(got_.q, sequence.index, sequence.queries.begin + index, run.head), want,
          query.visible.size() > 0);
    }
  }

  void check_keys(const Run& run) {
    const SequenceTokens& sequence = run.sequence;
    std::vector<Query> queries;
    for (std::int64_t head = run.head * group(); head < (run.head + 1) * group(); ++head) {
      for (std::int64_t index = 0; index < sequence.queries.size(); ++index) {
        queries.emplace_back(inputs_, given_, sequence, index, head);
      }
    }
    of_k_.begin_part("grad_k in " + name_of(run));
    of_v_.begin_part("grad_v in " + name_of(run));
    for (std::int64_t index = run.tokens.begin; index < run.tokens.end; ++index) {
      const Key key(inputs_, sequence, index, run.head);
      Row grad_k(key.k.size());
      Row grad_v(key.v.size());
      bool is_seen = false;
      for (const Query& query : queries) {
        if (!query.visible.contains(index)) continue;
        const Query::Terms terms = query.with(key);
        add_multiple(grad_k, terms.grad_dot, query.q);
        add_multiple(grad_v, terms.kept_probability, query.grad_out);
        is_seen = true;
      }
      const std::int64_t token = sequence.keys.begin + index;
      add(of_k_, head_row(got_.k, sequence.index, token, run.head), grad_k, is_seen);
      add(of_v_, head_row(got_.v, sequence.index, token, run.head), grad_v, is_seen);
    }
  }

  void check_sinks() {
    of_sinks_.begin_part("grad_sinks");
    for (std::int64_t head = 0; head < got_.sinks.size(); ++head) {
      double want = 0;
      for (std::int64_t batch = 0; batch < inputs_.batches(); ++batch) {
        const SequenceTokens sequence = inputs_.sequence(batch);
        for (std::int64_t index = 0; index < sequence.queries.size(); ++index) {
          want += Query(inputs_, given_, sequence, index, head).grad_sink(inputs_.sinks.get(head));
        }
      }
      of_sinks_.add(got_.sinks.get(head), want);
    }
  }

  /// After all the queries.
  void check_bias() {
    of_bias_.begin_part("grad_bias");
    for (std::int64_t index = 0; index < got_.bias.size(); ++index) {
      of_bias_.add(got_.bias.get(index), grad_bias_[index]);
    }
  }

  Accuracy result() const {
    const DType type = got_.q.dtype();
    const double bound = type == DType::bf16 ? 1e-2 : type == DType::fp16 ? 2e-3 : 1e-5;
    Accuracy worst = of_q_.result(bound);
    for (const ErrorMeasure* measure : {&of_k_, &of_v_, &of_sinks_, &of_bias_}) {
      const Accuracy own = measure->result(bound);
      if (worst.fault.empty() && (!own.fault.empty() || own.error > worst.error)) worst = own;
    }
    return worst;
  }

 private:
  std::int64_t group() const { return inputs_.heads() / inputs_.kv_heads(); }

  static std::string name_of(const Run& run) {
    return "batch " + std::to_string(run.sequence.index) + ", head " + std::to_string(run.head) +
           ", from token " + std::to_string(run.tokens.begin);
  }

  static void add(ErrorMeasure& measure, const Row& got, const Row& want, bool takes_part) {
    for (std::size_t at = 0; at < got.size(); ++at) {
      takes_part ? measure.add(got[at], want[at]) : measure.require_exactly(got[at], 0);
    }
  }

  const AttentionInputs& inputs_;
  const BackwardInputs& given_;
  const Gradients& got_;
  Row grad_bias_;
  ErrorMeasure of_q_, of_k_, of_v_, of_sinks_, of_bias_;
};

}  // namespace

AttentionBackwardArgs backward_args(const AttentionArgs& forward) {
  return {.q = forward.q.values,
          .k = forward.k.values,
          .v = forward.v.values,
          .out = forward.out.values,
          .lse = forward.lse,
          .cu_seqlens_q = forward.cu_seqlens_q,
          .cu_seqlens_k = forward.cu_seqlens_k,
          .q_lengths = forward.q_lengths,
          .kv_lengths = forward.kv_lengths,
          .left_padding = forward.left_padding,
          .max_seqlen_q = forward.max_seqlen_q,
          .max_seqlen_k = forward.max_seqlen_k,
          .causal = forward.causal,
          .mask_alignment = forward.mask_alignment,
          .window = forward.window,
          .chunk_size = forward.chunk_size,
          .softmax_scale = forward.softmax_scale,
          .softcap = forward.softcap,
          .bias = forward.bias,
          .alibi_slopes = forward.alibi_slopes,
          .sinks = forward.sinks,
          .dropout = forward.dropout};
}

Accuracy compare_gradients(const AttentionInputs& inputs, const BackwardInputs& given,
                           const Gradients& got, std::int64_t max_runs) {
  Checker checker(inputs, given, got);
  const std::vector<Run> of_queries =
      runs_of(inputs, &SequenceTokens::queries, inputs.heads(), max_runs);
  for (const Run& run : of_queries) checker.check_queries(run);
  for (const Run& run : runs_of(inputs, &SequenceTokens::keys, inputs.kv_heads(), max_runs)) {
    checker.check_keys(run);
  }
  checker.check_sinks();
  if (std::ssize(of_queries) < max_runs) checker.check_bias();
  return checker.result();
}

}  // namespace quantkernels::reference
