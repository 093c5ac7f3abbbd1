// A warpgroup that attends for 64 queries at a time: the main loops.
#pragma once

#include <bit>

#include "gpu/hopper/attention/epilogue.hpp"
#include "gpu/hopper/attention/fast_softmax.hpp"
#include "gpu/hopper/attention/fp8_softmax.hpp"
#include "gpu/hopper/attention/half_softmax.hpp"
#include "gpu/hopper/attention/qk_product.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape>
class Consumer {
 public:
  QK_DEVICE Consumer(const AttentionProblem& problem, SharedStorage<Shape>& shared, int index)
      : problem_(problem),
        shared_(shared),
        index_(index),
        qk_(shared, index),
        values_(shared.value_pipeline()),
        ping_pong_(index) {}

  /// Tiles of keys are taken from the last, which is most often the masked one.
  QK_DEVICE void attend(const Work& work, int key_tiles) {
    work_ = &work;
    qk_.wait_for_queries();
    if constexpr (Shape::overlaps_mmas) {
      attend_overlapped(key_tiles);
    } else {
      attend_in_sequence(key_tiles);
    }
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
  using Flushed = FlushedState<typename Softmax::State>;

  static constexpr int tiles_per_flush =
      std::bit_floor((Shape::is_fp8 ? 4096U : 16384U) / Shape::keys);

  /// Each tile's QKᵀ is in flight together with the previous tile's PV.
  QK_DEVICE void attend_overlapped(int key_tiles) {
    Softmax softmax(problem_.lse.data != nullptr);
    Flushed flushed;
    Probabilities probabilities = probabilities_of(softmax, key_tiles - 1);
#pragma unroll 1
    for (int tile = key_tiles - 2; tile >= 0; --tile) {
      Scores scores;
      PvProduct pv;
      ping_pong_.wait();
      const TileMetadata metadata = qk_.start(scores);
      softmax.start_pv(pv, probabilities, next_values());
      ping_pong_.pass();
      qk_.template wait<1>(scores, tile == 0);
      const auto prepared = softmax.prepare(scores, transform(scores, tile, metadata));
      // This branch also keeps the assembler from waiting for PV before `prepare`.
      flush_if_due(softmax, flushed, tile + 1);
      finish_pv(softmax, pv);
      probabilities = softmax.update(scores, prepared);
    }
    PvProduct pv;
    softmax.start_pv(pv, probabilities, next_values());
    const Epilogue<Shape> epilogue(rows(), mean_logits());
    finish_pv(softmax, pv);
    restore(softmax, flushed, key_tiles > tiles_per_flush);
    epilogue.store(softmax);
  }

  QK_DEVICE void attend_in_sequence(int key_tiles) {
    Softmax softmax(problem_.lse.data != nullptr);
    Flushed flushed;
    if constexpr (Shape::has_modifiers) means_ = mean_logits();
#pragma unroll 1
    for (int tile = key_tiles - 1; tile >= 0; --tile) {
      PvProduct pv;
      Probabilities probabilities = probabilities_of(softmax, tile);
      softmax.start_pv(pv, probabilities, next_values());
      finish_pv(softmax, pv);
      if (tile > 0) flush_if_due(softmax, flushed, tile);
    }
    restore(softmax, flushed, key_tiles > tiles_per_flush);
    Epilogue<Shape>(rows(), Shape::has_modifiers ? means_ : mean_logits()).store(softmax);
  }

  QK_DEVICE Probabilities probabilities_of(Softmax& softmax, int tile) {
    Scores scores;
    ping_pong_.wait();
    const TileMetadata metadata = qk_.start(scores);
    ping_pong_.pass();
    qk_.template wait<0>(scores, tile == 0);
    return softmax.update(scores, softmax.prepare(scores, transform(scores, tile, metadata)));
  }

  /// Applies the score modifiers and the mask. Returns the scales that are left to apply.
  QK_DEVICE TileScales transform(Scores& scores, int tile, TileMetadata metadata) {
    const auto logit_transform = [&] {
      return LogitTransform(problem_, work_->sequence, work_->first_key + tile * Shape::keys,
                            rows());
    };
    TileScales scales = metadata.scales;
    if constexpr (Shape::has_modifiers) {
      const PerRow factors = rows().times_token_scales(scales.score);
      const PerRow means = problem_.softcap != 0 ? means_ : PerRow{};
      scores.for_each(
          [&](float& score, int row, int) { score = fmaf(score, factors[row], means[row]); });
      scales.score = 1;
      logit_transform().template modify<Modifiers::usual>(scores);
    }
    if (metadata.is_ordinary == 0) [[unlikely]] {
      if constexpr (Shape::is_fp8) make_scale_positive(scores, scales.score);
      logit_transform().mask(scores);
    }
    return scales;
  }

  QK_DEVICE static void make_scale_positive(Scores& scores, float& scale) {
    if (scale >= TileMetadata::least_scale) return;
    scores.for_each([&](float& score, int, int) { score *= scale; });
    scale = 1;
  }

  QK_DEVICE const auto& next_values() { return shared_.values(values_.wait_until_full()); }

  QK_DEVICE void finish_pv(Softmax& softmax, PvProduct& pv) {
    softmax.finish_pv(pv);
    values_.release();
  }

  QK_DEVICE void flush_if_due(Softmax& softmax, Flushed& flushed, unsigned added_tile) const {
    if constexpr (Shape::accumulates_in_place) {
      if (added_tile % tiles_per_flush != 0) [[likely]]
        return;
      PvProduct in_place;
      softmax.finish_pv(in_place);
      restore(softmax, flushed, added_tile + tiles_per_flush < work_->key_tiles);
      flushed.take_from(softmax.state());
    }
  }

  /// Leaves all that the work has accumulated so far in `softmax.state()`.
  QK_DEVICE static void restore(Softmax& softmax, const Flushed& flushed, bool has_flushed) {
    if constexpr (Shape::accumulates_in_place) {
      if constexpr (Shape::is_fp8) softmax.apply_value_scale();
      if (has_flushed) [[unlikely]]
        flushed.add_to(softmax.state());
    }
  }

  QK_DEVICE QueryRows rows() const { return {problem_, work_->sequence, work_->blocks[index_]}; }
  QK_DEVICE PerRow mean_logits() const {
    return rows().template mean_logits<typename Shape::Input>();
  }

  const AttentionProblem& problem_;
  SharedStorage<Shape>& shared_;
  int index_;
  QkProduct<Shape> qk_;
  Cursor<Shape::stages> values_;
  PingPong<Shape::uses_ping_pong ? Shape::consumers : 1> ping_pong_;

  // The current work's.
  const Work* work_ = nullptr;
  PerRow means_{};  ///< Found early only where a soft cap may need them.
};

}  // namespace quantkernels::gpu::hopper::attention
