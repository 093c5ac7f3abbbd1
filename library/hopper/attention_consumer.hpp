// A warpgroup that attends for 64 queries: the main loop.
#pragma once

#include <numbers>

#include "hopper/attention_fp8_sums.hpp"
#include "hopper/attention_half_sums.hpp"
#include "hopper/attention_shape.hpp"
#include "hopper/attention_store.hpp"

namespace quantkernels::hopper {

template <class Shape>
class AttentionConsumer {
 public:
  QK_DEVICE AttentionConsumer(const AttentionProblem& problem, AttentionShared<Shape>& shared,
                              int index)
      : problem_(problem),
        shared_(shared),
        index_(index),
        query_ring_(shared.query_ring),
        key_ring_(shared.key_ring),
        value_ring_(shared.value_ring),
        turns_(index) {}

  QK_DEVICE void attend(AttentionWork work) {
    work.first_query += index_ * warpgroup_rows;
    begin(work);
    const bool wants_lse = problem_.lse.data != nullptr;
    Sums sums(wants_lse);
    if constexpr (Shape::is_fp8) {
      add_tiles(sums, work.key_tiles, 0);
    } else {
      EarlierSums<Shape::head_size> earlier;
#pragma unroll 1
      for (int end = work.key_tiles;; end -= tiles_per_restart) {
        add_tiles(sums, end, max(end - tiles_per_restart, 0));
        if (end < work.key_tiles) earlier.add_to(sums.rows());
        if (end <= tiles_per_restart) break;
        earlier.take_from(sums.rows());
      }
    }
    store_rows<Shape>(problem_, work, sums.rows().values, sums.denominators());
    if (wants_lse) store_lse(problem_, work, sums.log_sum_exp());
  }

 private:
  using Sums = std::conditional_t<Shape::is_fp8, Fp8Sums<Shape>, HalfSums<Shape>>;
  using Scores = typename Sums::Scores;
  using Weights = typename Sums::Weights;
  using Product = typename Sums::Product;

  static constexpr float least_scale = 0x1p-100F;
  static constexpr int tiles_per_restart = ceil_div(16384, Shape::keys);

  /// A tile whose scores are ready to become weights.
  struct Scored {
    Exponents exponents;
    float value_scale;
  };

  QK_DEVICE void begin(const AttentionWork& work) {
    first_query_ = work.first_query;
    first_masked_tile_ = static_cast<unsigned>(problem_.key_end(first_query_)) / Shape::keys;
    scales_ = {problem_.softmax_scale * std::numbers::log2e_v<float>, 1.0F};
    if constexpr (Shape::scale_mode != AttentionQuantScale::NO_SCALE) {
      const int query = min(first_query_, problem_.queries - 1);
      scales_.key *= problem_.q_scales.at(work.batch, query, work.head);
    }
    if constexpr (Shape::scale_mode == AttentionQuantScale::PERTENSOR) {
      scales_.key *= problem_.k_scales.at(work.batch, 0, work.kv_head);
      scales_.value = problem_.v_scales.at(work.batch, 0, work.kv_head);
    }
    query_slot_ = query_ring_.wait_until_filled();
  }

  /// From the tile before `end` down to `first`.
  QK_DEVICE void add_tiles(Sums& sums, int end, int first) {
    Weights weights;
    if constexpr (Shape::overlaps_products) {
      weigh_tile(sums, weights, end - 1);
#pragma unroll 1
      for (int tile = end - 2; tile >= first; --tile) {
        Scores scores;
        Product product;
        turns_.wait();
        const TileScales scales = start_scores(scores);
        sums.start_adding(product, weights, next_values());
        turns_.pass();
        finish_product<1>(scores);
        const Scored scored = prepare(sums, scores, tile, scales);
        sums.finish_adding(product);
        value_ring_.release();
        sums.weigh(scored.exponents, scores, weights, scored.value_scale);
      }
      add_values(sums, weights);
    } else {
#pragma unroll 1
      for (int tile = end - 1; tile >= first; --tile) {
        weigh_tile(sums, weights, tile);
        add_values(sums, weights);
      }
    }
  }

  QK_DEVICE void weigh_tile(Sums& sums, Weights& weights, int tile) {
    Scores scores;
    turns_.wait();
    const TileScales scales = start_scores(scores);
    turns_.pass();
    finish_product<0>(scores);
    const Scored scored = prepare(sums, scores, tile, scales);
    sums.weigh(scored.exponents, scores, weights, scored.value_scale);
  }

  QK_DEVICE void add_values(Sums& sums, Weights& weights) {
    Product product;
    sums.start_adding(product, weights, next_values());
    sums.finish_adding(product);
    value_ring_.release();
  }

  QK_DEVICE const auto& next_values() { return shared_.values[value_ring_.wait_until_filled()]; }

  QK_DEVICE TileScales start_scores(Scores& scores) {
    const int slot = key_ring_.wait_until_filled();
    const auto& queries = shared_.queries[query_slot_][index_];
    if constexpr (Shape::is_fp8 && Shape::head_size > 128) {
      score_in_halves(scores, queries, shared_.keys[slot]);
    } else {
      start_product(scores, queries, shared_.keys[slot]);
    }
    if constexpr (Shape::has_block_scales) {
      return {scales_.key * shared_.scales[slot].key, shared_.scales[slot].value};
    } else {
      return scales_;
    }
  }

  /// An FP8 sum over more than 128 products loses too much of a large logit. The second half of the
  /// head is summed apart, for as many keys at a time as the registers allow.
  QK_DEVICE static void score_in_halves(Scores& scores, const typename Shape::QueryTile& queries,
                                        const typename Shape::KeyTile& keys) {
    start_product<2>(scores, queries, keys);
    QK_UNROLL
    for (int first_key = 0; first_key < Shape::keys; first_key += 64) {
      Accumulator<64> rest;
      start_product<2>(rest, queries, keys, {.b_row = first_key, .part = 1});
      finish_product<0>(rest);
      scores.pin();
      rest.for_each(
          [&](float value, int row, int item) { scores.at(row, first_key / 4 + item) += value; });
    }
  }

  QK_DEVICE Scored prepare(Sums& sums, Scores& scores, int tile, TileScales scales) {
    key_ring_.release();
    if (tile == 0) query_ring_.release();
    if (tile >= first_masked_tile_ || (Shape::is_fp8 && !(scales.key >= least_scale)))
        [[unlikely]] {
      if constexpr (Shape::is_fp8) make_scale_positive(scores, scales.key);
      mask(scores, tile);
    }
    return {sums.prepare(scores, scales.key), scales.value};
  }

  /// Scales on the device cannot be refused, so one that is tiny, negative or NaN goes into the
  /// scores.
  QK_DEVICE static void make_scale_positive(Scores& scores, float& scale) {
    if (scale >= least_scale) return;
    scores.for_each([&](float& score, int, int) { score *= scale; });
    scale = 1;
  }

  QK_DEVICE void mask(Scores& scores, int tile) const {
    const int first_key = tile * Shape::keys + 2 * quad_lane();
    const int visible[] = {problem_.key_end(first_query_ + row_of_thread(0)) - first_key,
                           problem_.key_end(first_query_ + row_of_thread(1)) - first_key};
    scores.for_each([&](float& score, int row, int item) {
      if (Scores::column_of(item) >= visible[row]) score = -INFINITY;
    });
  }

  const AttentionProblem& problem_;
  AttentionShared<Shape>& shared_;
  int index_;
  RingCursor<Shape::query_stages> query_ring_;
  RingCursor<Shape::stages> key_ring_;
  RingCursor<Shape::stages> value_ring_;
  Turns<Shape::overlaps_products ? Shape::consumers : 1> turns_;

  // The current work's.
  int query_slot_ = 0;
  int first_query_ = 0;
  int first_masked_tile_ = 0;
  TileScales scales_{};  ///< What all its tiles share.
};

}  // namespace quantkernels::hopper
