// A warpgroup that attends for strips of 64 queries: the main loops.
#pragma once

#include <bit>

#include "gpu/hopper/attention/fast_sums.hpp"
#include "gpu/hopper/attention/fp8_sums.hpp"
#include "gpu/hopper/attention/half_sums.hpp"
#include "gpu/hopper/attention/scorer.hpp"
#include "gpu/hopper/attention/store.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape>
class AttentionConsumer {
 public:
  QK_DEVICE AttentionConsumer(const AttentionProblem& problem, AttentionShared<Shape>& shared,
                              int index)
      : problem_(problem),
        shared_(shared),
        index_(index),
        scorer_(shared, index),
        value_ring_(shared.value_ring()),
        turns_(index) {}

  /// Tiles of keys are taken from the last, which is most often the masked one.
  QK_DEVICE void attend(const AttentionWork& work, int key_tiles) {
    work_ = &work;
    scorer_.wait_for_queries();
    if constexpr (Shape::overlaps_products) {
      attend_overlapping(key_tiles);
    } else {
      attend_in_sequence(key_tiles);
    }
  }

 private:
  using Sums =
      std::conditional_t<Shape::is_fp8,
                         std::conditional_t<Shape::is_fast, FastFp8Sums<Shape>, Fp8Sums<Shape>>,
                         HalfSums<Shape>>;
  using Scores = Accumulator<Shape::keys>;
  using Weights = typename Sums::Weights;
  using Product = typename Sums::Product;
  using Earlier = EarlierSums<typename Sums::Rows>;

  static constexpr int tiles_per_restart =
      std::bit_floor((Shape::is_fp8 ? 4096U : 16384U) / Shape::keys);

  /// Each tile's scores are in flight together with the previous tile's values.
  QK_DEVICE void attend_overlapping(int key_tiles) {
    Sums sums(problem_.lse.data != nullptr);
    Earlier earlier;
    Weights weights;
    weigh_tile(sums, weights, key_tiles - 1);
#pragma unroll 1
    for (int tile = key_tiles - 2; tile >= 0; --tile) {
      Scores scores;
      Product product;
      turns_.wait();
      const TileNote note = scorer_.start(scores);
      sums.start_adding(product, weights, next_values());
      turns_.pass();
      scorer_.template finish<1>(scores, tile == 0);
      const auto prepared = prepare(sums, scores, tile, note);
      // This branch also keeps the assembler from waiting for the product before `prepare`.
      restart_now_and_then(sums, earlier, tile + 1);
      finish_adding(sums, product);
      sums.weigh(prepared, scores, weights, note.value_scale);
    }
    Product product;
    sums.start_adding(product, weights, next_values());
    const RowStore<Shape> store(rows(), find_means());
    finish_adding(sums, product);
    gather(sums, earlier, key_tiles > tiles_per_restart);
    store.finish(sums);
  }

  QK_DEVICE void attend_in_sequence(int key_tiles) {
    Sums sums(problem_.lse.data != nullptr);
    Earlier earlier;
    if constexpr (Shape::adjusts) means_ = find_means();
#pragma unroll 1
    for (int tile = key_tiles - 1; tile >= 0; --tile) {
      Weights weights;
      Product product;
      weigh_tile(sums, weights, tile);
      sums.start_adding(product, weights, next_values());
      finish_adding(sums, product);
      if (tile > 0) restart_now_and_then(sums, earlier, tile);
    }
    gather(sums, earlier, key_tiles > tiles_per_restart);
    RowStore<Shape>(rows(), Shape::adjusts ? means_ : find_means()).finish(sums);
  }

  QK_DEVICE QueryRows rows() const { return {problem_, work_->sequence, work_->strips[index_]}; }
  QK_DEVICE PerRow find_means() const { return mean_logits<typename Shape::Input>(rows()); }

  QK_DEVICE void weigh_tile(Sums& sums, Weights& weights, int tile) {
    Scores scores;
    turns_.wait();
    const TileNote note = scorer_.start(scores);
    turns_.pass();
    scorer_.template finish<0>(scores, tile == 0);
    sums.weigh(prepare(sums, scores, tile, note), scores, weights, note.value_scale);
  }

  QK_DEVICE const auto& next_values() { return shared_.values(value_ring_.wait_until_filled()); }

  QK_DEVICE void finish_adding(Sums& sums, Product& product) {
    sums.finish_adding(product);
    value_ring_.release();
  }

  QK_DEVICE void restart_now_and_then(Sums& sums, Earlier& earlier, unsigned added_tile) const {
    if constexpr (Shape::adds_in_place) {
      if (added_tile % tiles_per_restart != 0) [[likely]]
        return;
      Product in_place;
      sums.finish_adding(in_place);
      gather(sums, earlier, added_tile + tiles_per_restart < work_->key_tiles);
      earlier.take_from(sums.rows());
    }
  }

  /// Leaves all that the work has summed so far in `sums.rows()`.
  QK_DEVICE static void gather(Sums& sums, const Earlier& earlier, bool has_restarted) {
    if constexpr (Shape::adds_in_place) {
      sums.settle();
      if (has_restarted) [[unlikely]]
        earlier.add_to(sums.rows());
    }
  }

  QK_DEVICE auto prepare(Sums& sums, Scores& scores, int tile, TileNote note) {
    const auto first_key = [&] { return work_->first_key + tile * Shape::keys; };
    if constexpr (Shape::adjusts) {
      adjust(scores, note.score_scale, means_, rows(), first_key());
      note.score_scale = 1;
    }
    if (note.is_ordinary == 0) [[unlikely]] {
      if constexpr (Shape::is_fp8) make_scale_positive(scores, note.score_scale);
      mask(scores, rows(), first_key());
    }
    return sums.prepare(scores, note.score_scale);
  }

  QK_DEVICE static void make_scale_positive(Scores& scores, float& scale) {
    if (scale >= TileNote::least_scale) return;
    scores.for_each([&](float& score, int, int) { score *= scale; });
    scale = 1;
  }

  const AttentionProblem& problem_;
  AttentionShared<Shape>& shared_;
  int index_;
  Scorer<Shape> scorer_;
  RingCursor<Shape::stages> value_ring_;
  Turns<Shape::takes_turns ? Shape::consumers : 1> turns_;

  // The current work's.
  const AttentionWork* work_ = nullptr;
  PerRow means_{};  ///< Found early only where a soft cap may need them.
};

}  // namespace quantkernels::gpu::hopper::attention
