// A warpgroup that attends for 64 rows at a time: the main loops.
#pragma once

#include "gpu/hopper/attention/fast_softmax.hpp"
#include "gpu/hopper/attention/flush.hpp"
#include "gpu/hopper/attention/fp8_softmax.hpp"
#include "gpu/hopper/attention/half_softmax.hpp"
#include "gpu/hopper/attention/qk_product.hpp"
#include "gpu/hopper/attention/shared.hpp"

namespace quantkernels::gpu::hopper::attention {

/// `Queries` is HeadQueries or PackedQueries.
template <class Shape, class Queries>
class Consumer {
 public:
  QK_DEVICE Consumer(const CacheParameters& parameters, SharedStorage<Shape>& shared,
                     Queries& queries, int index)
      : problem_(parameters.problem),
        shared_(shared),
        queries_(queries),
        index_(index),
        keys_(shared.key_pipeline),
        values_(shared.value_pipeline),
        ping_pong_(index) {}

  /// Tiles of keys are taken from the last, which is most often the masked one.
  template <class WorkItem>
  QK_DEVICE void attend(const WorkItem& work, int key_tiles) {
    queries_.begin(work);
    if constexpr (Shape::overlaps_mmas && !Queries::has_modifiers) {
      attend_overlapped(work, key_tiles);
    } else {
      attend_in_sequence(work, key_tiles);
    }
  }

  /// With no rows of its own, it still takes its turns and releases the stages.
  QK_DEVICE void sit_out(int key_tiles) {
#pragma unroll 1
    for (int tile = 0; tile < key_tiles; ++tile) {
      ping_pong_.wait();
      ping_pong_.pass();
      if (tile > 0) skip(values_);
      skip(keys_);
    }
    skip(values_);
  }

 private:
  using Softmax =
      std::conditional_t<Shape::is_fp8,
                         std::conditional_t<Shape::is_fast, FastSoftmax<Shape>, Fp8Softmax<Shape>>,
                         HalfSoftmax<Shape>>;
  static_assert(OverlappedSoftmax<Softmax, typename Shape::ValueTile>);
  using Scores = typename Softmax::Logits;
  using Probabilities = typename Softmax::Probabilities;
  using PvProduct = typename Softmax::PvProduct;

  /// Each tile's QKᵀ is in flight together with the previous tile's PV.
  QK_DEVICE void attend_overlapped(const Work& work, int key_tiles) {
    Softmax softmax(problem_.lse.data != nullptr);
    Flushed<Shape, Softmax> flushed;
    Probabilities probabilities = probabilities_of(softmax, key_tiles - 1);
#pragma unroll 1
    for (int tile = key_tiles - 2; tile >= 0; --tile) {
      // With key scales, the registers have no room for this beside the scores.
      if constexpr (Queries::applies_key_scales) flushed.flush_if_due(softmax, tile + 1, work);
      QkProduct<Shape> qk;
      PvProduct pv;
      ping_pong_.wait();
      const TileMetadata metadata = start_scores(qk);
      softmax.start_pv(pv, probabilities, next_values());
      auto&& scores = pass_and_wait<1>(qk);
      const auto prepared = softmax.prepare(scores, finish_scores(scores, tile, metadata));
      // This branch also keeps the assembler from waiting for PV before `prepare`.
      if constexpr (!Queries::applies_key_scales) flushed.flush_if_due(softmax, tile + 1, work);
      finish_pv(softmax, pv);
      probabilities = softmax.update(scores, prepared);
    }
    PvProduct pv;
    softmax.start_pv(pv, probabilities, next_values());
    queries_.fetch_next();
    const auto epilogue = queries_.epilogue();
    finish_pv(softmax, pv);
    flushed.restore(softmax, key_tiles);
    queries_.store(epilogue, softmax);
  }

  QK_DEVICE void attend_in_sequence(const Work& work, int key_tiles) {
    Softmax softmax(problem_.lse.data != nullptr);
    Flushed<Shape, Softmax> flushed;
#pragma unroll 1
    for (int tile = key_tiles - 1; tile >= 0; --tile) {
      PvProduct pv;
      Probabilities probabilities = probabilities_of(softmax, tile);
      softmax.start_pv(pv, probabilities, next_values());
      finish_pv(softmax, pv);
      if (tile > 0) flushed.flush_if_due(softmax, tile, work);
    }
    queries_.fetch_next();
    flushed.restore(softmax, key_tiles);
    queries_.store(queries_.epilogue(), softmax);
  }

  QK_DEVICE Probabilities probabilities_of(Softmax& softmax, int tile) {
    QkProduct<Shape> qk;
    ping_pong_.wait();
    const TileMetadata metadata = start_scores(qk);
    auto&& scores = pass_and_wait<0>(qk);
    return softmax.update(scores, softmax.prepare(scores, finish_scores(scores, tile, metadata)));
  }

  /// Ahead of the mask's branch, the search for the max issues between QK's additions. Its shuffles
  /// also precede the next warpgroup's QK, which takes all of shared memory's bandwidth.
  QK_DEVICE Probabilities probabilities_of(Softmax& softmax, int tile)
    requires Shape::finds_max_early
  {
    Scores scores;
    const int stage = keys_.wait_until_full();
    ping_pong_.wait();
    multiply_in_strips<Shape>(scores, queries_.tile(), shared_.keys[stage]);
    const TileMetadata metadata = shared_.metadata[stage][index_];
    PerRow max_scores = row_maxima(scores);
    ping_pong_.pass();
    const TileScales scales = finish_scores(scores, tile, metadata);
    if (metadata.is_ordinary == 0) [[unlikely]]
      max_scores = row_maxima(scores);
    return softmax.update(scores, softmax.prepare(scores, scales, max_scores));
  }

  QK_DEVICE TileMetadata start_scores(QkProduct<Shape>& qk) {
    const int stage = keys_.wait_until_full();
    start_qk<Shape>(qk, queries_.tile(), shared_.keys[stage]);
    return shared_.metadata[stage][index_];
  }

  /// Ends the warpgroup's turn, and returns the scores with any scale for each key applied.
  template <int pending>
  QK_DEVICE decltype(auto) pass_and_wait(QkProduct<Shape>& qk) {
    if constexpr (!Shape::is_int8) ping_pong_.pass();
    if constexpr (Queries::applies_key_scales) {
      const auto& key_scales = shared_.key_scales[keys_.stage()];
      const auto first = key_scales.load(0);
      mma_wait<pending>(qk);
      Scores scores = as_floats(qk);
      first.apply(scores, 0);
      key_scales.load(1).apply(scores, 1);
      // int8's MMAs are so short that both warpgroups would otherwise take exponentials at once.
      if constexpr (Shape::is_int8) ping_pong_.pass();
      return scores;
    } else {
      mma_wait<pending>(qk);
      return qk;
    }
  }

  /// Returns the scales that are left to apply.
  QK_DEVICE TileScales finish_scores(Scores& scores, int tile, TileMetadata metadata) {
    keys_.release();
    if (tile == 0) queries_.release();
    return {queries_.transform(scores, tile, metadata), metadata.value_scale};
  }

  QK_DEVICE const auto& next_values() { return shared_.values[values_.wait_until_full()]; }

  QK_DEVICE void finish_pv(Softmax& softmax, PvProduct& pv) {
    softmax.finish_pv(pv);
    values_.release();
  }

  QK_DEVICE static void skip(Cursor<Shape::stages>& tiles) {
    tiles.wait_until_full();
    tiles.release();
  }

  const AttentionProblem& problem_;
  SharedStorage<Shape>& shared_;
  Queries& queries_;
  int index_;
  Cursor<Shape::stages> keys_;
  Cursor<Shape::stages> values_;
  PingPong<Shape::uses_ping_pong ? Shape::consumers : 1> ping_pong_;
};

}  // namespace quantkernels::gpu::hopper::attention
