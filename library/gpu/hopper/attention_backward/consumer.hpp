// A warpgroup that sums the gradients of 64 kept rows. Where it keeps keys, its scores are the
// transpose of the forward pass's, so that P and dS are in the registers that wgmma wants them in.
#pragma once

#include <cfloat>
#include <cmath>

#include "gpu/hopper/attention/epilogue.hpp"
#include "gpu/hopper/attention_backward/shape.hpp"
#include "gpu/hopper/attention_backward/statistics.hpp"

namespace quantkernels::gpu::hopper::attention_backward {

template <class Shape>
class Consumer {
  using Element = typename Shape::Element;
  using Facts = typename Shape::Facts;
  using Scores = Accumulator<Shape::streamed_rows>;
  using Operand = RegisterOperand<Element, Shape::streamed_rows>;
  static constexpr float unit = 1.0F / (1 << Shape::headroom);

 public:
  QK_DEVICE Consumer(const Parameters& parameters, typename Shape::Shared& shared, int index)
      : parameters_(parameters),
        problem_(parameters.problem),
        shared_(shared),
        first_row_(index * warpgroup_rows),
        scale_(problem_.forward.softmax_scale * log2_e),
        kept_(shared.kept),
        streamed_(shared.streamed),
        turns_(index) {}

  QK_DEVICE void run(const Work& work) {
    Gradients sums{};
    if (const int steps = uniform(work.steps); steps > 0) {
      kept_.wait_until_full();
      if constexpr (Shape::keeps_queries) {
        if (shared_.facts[0].has_max) [[unlikely]]
          sum_coarse_rows(work, steps);
      }
      accumulate(sums, steps);
    }
    if constexpr (Shape::sums_heads) {
      store(sums.of_heads, Shape::keeps_queries ? problem_.grad_q : problem_.grad_k, work,
            problem_.forward.head_size, problem_.forward.softmax_scale);
    }
    if constexpr (Shape::sums_values) {
      store(sums.of_values, problem_.grad_v, work, problem_.forward.value_size, unit);
    }
  }

 private:
  struct Gradients {
    Accumulator<Shape::head_size> of_heads;
    Accumulator<Shape::value_size> of_values;
  };

  struct Operands {
    Operand probabilities, grad_scores;
  };

  /// A turn at the tensor cores has one step's sums and the next one's scores. All the arithmetic
  /// between them then runs under the other warpgroup's turn.
  QK_DEVICE void accumulate(Gradients& sums, int steps) {
    Operands operands;
    {
      Scores scores, grads;
      const int stage = streamed_.wait_until_full();
      turns_.wait();
      start_scores(scores, stage);
      start_grads(grads, stage);
      turns_.pass();
      differentiate(operands, scores, grads, stage);
    }
#pragma unroll 1
    for (int left = steps - 1; left > 0; --left) {
      Scores scores, grads;
      turns_.wait();
      start_sums(sums, operands, streamed_.stage());
      const int stage = streamed_.next().wait_until_full();
      start_scores(scores, stage);
      mma_wait<1>();  // The operands' registers go to dP.
      start_grads(grads, stage);
      turns_.pass();
      streamed_.release();
      differentiate(operands, scores, grads, stage);
    }
    start_sums(sums, operands, streamed_.stage());
    kept_.release();
    mma_wait<0>();
    streamed_.release();
  }

  /// From S and dP, which are in flight, to P and dS.
  QK_DEVICE void differentiate(Operands& operands, Scores& scores, Scores& grads, int stage) const {
    const Facts& facts = shared_.facts[Shape::keeps_queries ? 0 : stage];
    const StreamedTile tile = shared_.tiles[stage];
    const bool is_unusual = tile.is_masked || facts.has_max;
    mma_wait<Shape::sums_heads ? 1 : 0>(scores);
    if (is_unusual) [[unlikely]]
      mask_and_center(scores, facts, tile);
    scores.for_each([&](float& score, int i, int j) {
      score = fast_exp2(fmaf(score, scale_, -of_query(facts.log_sum, i, j)));
    });
    if constexpr (Shape::sums_heads) {
      mma_wait<0>(grads);
      round(operands.grad_scores, [&](int i, int j) {
        return scores(i, j) * fmaf(grads(i, j), unit, -of_query(facts.delta, i, j));
      });
    }
    if constexpr (Shape::sums_values) round(operands.probabilities, scores);
  }

  QK_DEVICE void start_grads(Scores& grads, int stage) const {
    if constexpr (Shape::sums_heads) {
      mma_async(grads, k_major(shared_.kept_values, first_row_), k_major(shared_.values[stage]));
    }
  }

  QK_DEVICE void start_sums(Gradients& sums, Operands& operands, int stage) const {
    if constexpr (Shape::sums_values) {
      mma_async(sums.of_values, operands.probabilities, mn_major(shared_.values[stage]), true);
    }
    if constexpr (Shape::sums_heads) {
      mma_async(sums.of_heads, operands.grad_scores, mn_major(shared_.heads[stage]), true);
    }
  }

  QK_DEVICE int own_row(int i) const { return first_row_ + row_of_thread(i); }

  /// The entry for the query of a thread's score (i, j).
  QK_DEVICE float of_query(const float* entries, int i, int j) const {
    if constexpr (Shape::keeps_queries) return entries[own_row(i)];
    const float2 pair = reinterpret_cast<const float2*>(entries)[j / 2 * 4 + quad_lane()];
    return j % 2 == 0 ? pair.x : pair.y;
  }

  QK_DEVICE void start_scores(Scores& scores, int stage) const {
    mma_async(scores, k_major(shared_.kept_heads, first_row_), k_major(shared_.heads[stage]));
  }

  QK_DEVICE void mask_and_center(Scores& scores, const Facts& facts, StreamedTile tile) const {
    if constexpr (Shape::keeps_queries) {
      const int first = tile.first_key + Scores::first_column();
      QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
        const Unusual row = facts.unusual[own_row(i)];
        const Unusual shifted{row.first_visible - first, row.visible, row.max};
        QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
          shifted.apply(scores(i, j), Scores::column_offset(j));
        }
      }
    } else {
      const int first = tile.first_key + own_row(0);
      QK_UNROLL for (int j = 0; j < Scores::lane_columns; ++j) {
        const Unusual column = facts.unusual[Scores::first_column() + Scores::column_offset(j)];
        QK_UNROLL for (int i = 0; i < thread_rows; ++i) column.apply(scores(i, j), first + 8 * i);
        if (j % 2 == 1) scores.pin();  // Or all the loads would come first, and spill.
      }
    }
  }

  template <class Values>
  QK_DEVICE static void round(Operand& operand, Values&& values) {
    operand.fill([&](int i, int j) { return pack<Element>(values(i, j), values(i, j + 1)); });
  }

  /// The softmax again, from these very scores. It leaves the result for the other passes too.
  QK_DEVICE void sum_coarse_rows(const Work& work, int steps) {
    using attention::per_row;
    using attention::PerRow;
    const AttentionProblem& forward = problem_.forward;
    Facts& facts = shared_.facts[0];
    const float sink = sink_of(forward, work.head) / forward.softmax_scale;
    const auto power = [&](float score, float max) { return fast_exp2((score - max) * scale_); };
    PerRow max = per_row([&](int) { return fmaxf(sink, -FLT_MAX); });
    PerRow sum{};
#pragma unroll 1
    for (int left = steps; left > 0; --left) {
      const int stage = streamed_.wait_until_full();
      Scores scores;
      start_scores(scores, stage);
      mma_wait<0>(scores);
      mask_and_center(scores, facts, shared_.tiles[stage]);
      streamed_.release();
      const PerRow of_tile = attention::row_maxima(scores);
      const PerRow next = per_row([&](int i) { return fmaxf(max[i], of_tile[i]); });
      sum = per_row([&](int i) { return sum[i] * power(max[i], next[i]); });
      scores.for_each([&](float score, int i, int) { sum[i] += power(score, next[i]); });
      max = next;
    }
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
      const int row = own_row(i);
      const float total = attention::sum_over_quad(sum[i]) + power(sink, max[i]);
      if (quad_lane() != 0 || !is_coarse(facts.log_sum[row]) || total == 0) continue;
      const RowStatistics found{max[i], fast_log2(total), facts.delta[row],
                                -facts.delta[row] * power(sink, max[i]) / total};
      facts.unusual[row].max = found.max;
      facts.log_sum[row] = found.log_sum;
      problem_.statistics(parameters_.workspace, forward.sequence(work.batch),
                          work.head)[work.first_row + row] = found;
    }
    __syncwarp();
  }

  /// A key that no query sees may hold anything, and so may its sums.
  template <int columns>
  QK_DEVICE void store(Accumulator<columns>& sums, const HeadTensor& tensor, const Work& work,
                       int size, float factor) const {
    sums.pin();
    const int first_column = attention::store_width * (quad_lane() / 2 + quad_lane() % 2 * 2);
    QK_UNROLL for (int i = 0; i < thread_rows; ++i) {
      const int row = own_row(i);
      const int key = work.first_row + row;
      const bool is_live = Shape::keeps_queries || (key >= work.live.begin && key < work.live.end);
      const int left = row < work.rows ? size - first_column : 0;
      Element* const to = tensor.row<Element>(work.batch, work.first_token + row, work.head);
      QK_UNROLL for (int column = 0; column < columns; column += 16) {
        Words<2> words;
        QK_UNROLL for (int word = 0; word < 2; ++word) {
          const int j = column / 4 + 2 * word;
          words.at[word] =
              is_live ? pack<Element>(sums(i, j) * factor, sums(i, j + 1) * factor) : 0;
        }
        attention::trade(words.at[0], words.at[1]);
        attention::store_if(column < left, to + first_column + column, words);
      }
    }
  }

  const Parameters& parameters_;
  const AttentionBackwardProblem& problem_;
  typename Shape::Shared& shared_;
  int first_row_;
  float scale_;
  Cursor<1> kept_;
  Cursor<Shape::stages> streamed_;
  PingPong<consumers> turns_;
};

}  // namespace quantkernels::gpu::hopper::attention_backward
