// One tile of queries against one tile of keys: their loads, P, and the scores' gradient.
#pragma once

#include <cstdint>

#include "gpu/arch/exponential.hpp"
#include "gpu/portable/attention_backward/products.hpp"

namespace quantkernels::gpu::portable::attention_backward {

/// The whole block makes each call.
template <class Shape>
class TilePair {
  using Scores = Shape::Scores;

 public:
  QK_DEVICE TilePair(const Parameters& parameters, const Sequence& sequence)
      : parameters_(parameters), sequence_(sequence) {}

  QK_DEVICE void load_queries(const QueryTile& tile) const {
    const auto token_of = [&](int row) { return sequence_.query_offset + tile(row).query; };
    copy(shared().q, parameters_.q, forward().q, tile.head, token_of);
    copy(shared().grad_out, parameters_.grad_out, parameters_.problem.grad_out, tile.head,
         token_of);
  }

  /// The nearest live key stands in for a dead one, which may hold anything. There must be one.
  QK_DEVICE void load_keys(int first_key, int kv_head) const {
    const KeyRange live = forward().live_keys(sequence_);
    const auto token_of = [&](int row) {
      return sequence_.key_offset + clamped(first_key + row, live.begin, live.end - 1);
    };
    copy(shared().k, parameters_.k, forward().k, kv_head, token_of);
    copy(shared().v, parameters_.v, forward().v, kv_head, token_of);
  }

  QK_DEVICE static void wait_for_loads() {
    if constexpr (has_async_copy) wait_for_async_copies();
    block_barrier();
  }

  QK_DEVICE void draw_dropout(const QueryTile& tile, int first_key) const {
    if (!forward().dropout.is_on()) return;
    shared().mask.template draw<Shape::threads>(forward().dropout, sequence_.index, first_key,
                                                tile);
  }

  /// A wave's rows, in base 2.
  QK_DEVICE Scores logits(const QueryTile& tile, int first_key) const {
    Scores logits = scaled_scores();
    const LogitTransform transform(forward(), sequence_, first_key,
                                   [&](int i) { return tile(own_row(i)); });
    if (forward().has_score_modifiers()) transform.template modify<Modifiers::any>(logits);
    if (first_key < forward().visible_keys(sequence_, tile.queries.end - 1).begin ||
        first_key + Shape::keys > forward().visible_keys(sequence_, tile.queries.begin).end) {
      transform.mask(logits);
    }
    return logits;
  }

  /// Leaves the gradient of the unscaled scores in shared memory, less the softmax's scale. For the
  /// keys' kernel it leaves P after dropout too; the queries' adds to the bias's gradient.
  template <bool is_for_keys>
  QK_DEVICE void differentiate(const QueryTile& tile, int first_key) const {
    if (!Shape::has_rows()) return;
    const SeededDropout& dropout = forward().dropout;
    Scores probs = logits(tile, first_key);
    Scores grads = times_transposed<Shape>(shared().grad_out, shared().v);
    if (dropout.is_on()) shared().mask.apply(grads, Shape::first_row_of_wave());
    const auto keep_scale = static_cast<float>(dropout.keep_scale);
    QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
      const RowStatistics row = shared().rows[own_row(i)];
      QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
        probs(i, j) = fast_exp2(probs(i, j) - row.max - row.log_sum);
        grads(i, j) = probs(i, j) * __builtin_fmaf(grads(i, j), keep_scale, -row.delta);
      }
    }

    if constexpr (is_for_keys) {
      if (dropout.is_on()) shared().mask.apply(probs, Shape::first_row_of_wave());
      share<Shape>(probs, Shape::headroom, shared().probs);
    } else if (parameters_.problem.grad_bias.is_present) {
      add_to_bias_gradient(grads, tile, first_key);
    }
    if (forward().softcap != 0) differentiate_cap(grads);
    share<Shape>(grads, 1, shared().grad_scores);
  }

  QK_DEVICE static Shape::Shared& shared() { return shared_memory<typename Shape::Shared>(); }
  QK_DEVICE static int own_row(int i) { return Shape::first_row_of_wave() + Scores::row(i); }

 private:
  QK_DEVICE const AttentionProblem& forward() const { return parameters_.problem.forward; }

  template <class Tile, class TokenOf>
  QK_DEVICE void copy(Tile& tile, const RowSource& source, const HeadTensor& tensor, int head,
                      TokenOf token_of) const {
    const std::int64_t first = sequence_.index * tensor.batch_stride + head * tensor.head_stride;
    const std::int64_t stride = tensor.token_stride;
    const auto start = [&](bool in_chunks) QK_INLINED {
      RowSource known = source;
      known.in_chunks = in_chunks;
      return attention::start_copy<2, Shape::threads, attention::CopyKind::zero_padded>(
          tile, known, [=](int own, int step) { return first + token_of(own + step) * stride; });
    };
    // With one branch around the whole copy, clang sees that its staging registers end with it.
    if (!source.in_chunks) return start(false).finish();
    // `wait_for_loads` ends an asynchronous one.
    if (const auto started = start(true); !has_async_copy) started.finish();
  }

  QK_DEVICE Scores scaled_scores() const {
    Scores scores = times_transposed<Shape>(shared().q, shared().k);
    const float scale = forward().softmax_scale * log2_e;
    for_each_logit(scores, [&](float& score, int, int) { score *= scale; });
    return scores;
  }

  /// It multiplies again, since keeping the scores would cost every call their registers.
  QK_DEVICE void differentiate_cap(Scores& grads) const {
    const Scores scores = scaled_scores();
    const float inverse = 1 / (forward().softcap * log2_e);
    const SoftCap tanh(1);
    QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
      QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
        const float capped = tanh.by_exponential(scores(i, j) * inverse);
        grads(i, j) *= __builtin_fmaf(-capped, capped, 1);
      }
    }
  }

  QK_DEVICE void add_to_bias_gradient(Scores& grads, const QueryTile& tile, int first_key) const {
    const BiasGradient& gradient = parameters_.problem.grad_bias;
    grads.rotate_fragments([&](int column) {
      QK_UNROLL for (int i = 0; i < Scores::lane_rows; ++i) {
        const int query = tile.queries.begin + own_row(i);
        QK_UNROLL for (int j = 0; j < Scores::fragment_columns; ++j) {
          const int key = first_key + column + Scores::first_column() + Scores::column_offset(j);
          if (query >= tile.queries.end || key >= sequence_.keys) continue;
          gradient.at(sequence_.index, tile.head, query, key) += grads(i, j);
        }
      }
    });
  }

  const Parameters& parameters_;
  const Sequence& sequence_;
};

}  // namespace quantkernels::gpu::portable::attention_backward
