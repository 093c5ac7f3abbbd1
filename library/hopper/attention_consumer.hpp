// A warpgroup that attends for 64 queries: the main loop.
#pragma once

#include "hopper/attention_fast_sums.hpp"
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
        value_ring_(shared.value_ring()),
        turns_(index) {}

  QK_DEVICE void attend(const AttentionWork& work, int key_tiles) {
    begin(work);
    Sums sums(problem_.lse.data != nullptr);
    if constexpr (!Shape::adds_in_place) {
      add_tiles(sums, key_tiles, 0);
    } else {
      EarlierSums<typename Sums::Rows> earlier;
#pragma unroll 1
      for (int end = key_tiles;; end -= tiles_per_restart) {
        add_tiles(sums, end, max(end - tiles_per_restart, 0));
        sums.settle();
        if (end < key_tiles) earlier.add_to(sums.rows());
        if (end <= tiles_per_restart) break;
        earlier.take_from(sums.rows());
      }
    }
    finish_rows<Shape>(rows(), sums, shared_.mean_logits);
  }

 private:
  using Sums =
      std::conditional_t<Shape::is_fp8,
                         std::conditional_t<Shape::is_fast, FastFp8Sums<Shape>, Fp8Sums<Shape>>,
                         HalfSums<Shape>>;
  using Scores = typename Sums::Scores;
  using Weights = typename Sums::Weights;
  using Product = typename Sums::Product;

  static constexpr int tiles_per_restart = ceil_div(Shape::is_fp8 ? 4096 : 16384, Shape::keys);

  /// A tile whose scores are ready to become weights.
  struct Scored {
    Exponents exponents;
    float value_scale;
  };

  QK_DEVICE QueryRows rows() const { return {problem_, *work_, index_ * warpgroup_rows}; }

  QK_DEVICE void begin(const AttentionWork& work) {
    work_ = &work;
    if (problem_.restores_mean() && work.sequence.is_valid) [[unlikely]] {
      find_mean_logits<typename Shape::Input>(rows(), shared_.mean_logits);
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
        const TileNote note = start_scores(scores);
        sums.start_adding(product, weights, next_values());
        turns_.pass();
        finish_product<1>(scores);
        const Scored scored = prepare(sums, scores, tile, note);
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
    const TileNote note = start_scores(scores);
    turns_.pass();
    finish_product<0>(scores);
    const Scored scored = prepare(sums, scores, tile, note);
    sums.weigh(scored.exponents, scores, weights, scored.value_scale);
  }

  QK_DEVICE void add_values(Sums& sums, Weights& weights) {
    Product product;
    sums.start_adding(product, weights, next_values());
    sums.finish_adding(product);
    value_ring_.release();
  }

  QK_DEVICE const auto& next_values() { return shared_.values(value_ring_.wait_until_filled()); }

  QK_DEVICE TileNote start_scores(Scores& scores) {
    const int slot = key_ring_.wait_until_filled();
    const auto& queries = shared_.queries[query_slot_][index_];
    if constexpr (Shape::scores_in_halves) {
      score_in_halves(scores, queries, shared_.keys[slot]);
    } else {
      start_product<Shape::head_size>(scores, queries, shared_.keys[slot]);
    }
    return shared_.notes[slot][index_];
  }

  /// The second half of the head is summed apart, for as many keys at a time as the registers
  /// allow.
  QK_DEVICE static void score_in_halves(Scores& scores, const typename Shape::QueryTile& queries,
                                        const typename Shape::KeyTile& keys) {
    start_product<Shape::head_size / 2>(scores, queries, keys);
    QK_UNROLL
    for (int first_key = 0; first_key < Shape::keys; first_key += 64) {
      Accumulator<64> rest;
      start_product<Shape::head_size / 2>(rest, queries, keys, {.b_row = first_key, .part = 1});
      finish_product<0>(rest);
      scores.pin();
      rest.for_each(
          [&](float value, int row, int item) { scores.at(row, first_key / 4 + item) += value; });
    }
  }

  QK_DEVICE Scored prepare(Sums& sums, Scores& scores, int tile, TileNote note) {
    key_ring_.release();
    if (tile == 0) query_ring_.release();
    const auto first_key = [&] { return work_->first_key + tile * Shape::keys; };
    if constexpr (Shape::adjusts) {
      adjust(scores, note.score_scale, shared_.mean_logits, rows(), first_key());
      note.score_scale = 1;
    }
    if (note.is_plain == 0) [[unlikely]] {
      if constexpr (Shape::is_fp8) make_scale_positive(scores, note.score_scale);
      mask(scores, rows(), first_key());
    }
    return {sums.prepare(scores, note.score_scale), note.value_scale};
  }

  QK_DEVICE static void make_scale_positive(Scores& scores, float& scale) {
    if (scale >= TileNote::least_scale) return;
    scores.for_each([&](float& score, int, int) { score *= scale; });
    scale = 1;
  }

  const AttentionProblem& problem_;
  AttentionShared<Shape>& shared_;
  int index_;
  RingCursor<Shape::query_stages> query_ring_;
  RingCursor<Shape::stages> key_ring_;
  RingCursor<Shape::stages> value_ring_;
  Turns<Shape::overlaps_products ? Shape::consumers : 1> turns_;

  // The current work's.
  const AttentionWork* work_ = nullptr;
  int query_slot_ = 0;
};

}  // namespace quantkernels::hopper
