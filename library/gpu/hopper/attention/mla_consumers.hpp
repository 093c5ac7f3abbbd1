// MLA's two consumers. An output of 64 × 512 is too large for one warpgroup's registers, so each
// has half of its columns. The leader also finds the probabilities, and hands them to the follower.
#pragma once

#include "gpu/hopper/attention/copies.hpp"
#include "gpu/hopper/attention/flush.hpp"
#include "gpu/hopper/attention/mla_shape.hpp"
#include "gpu/hopper/attention/packed_queries.hpp"
#include "gpu/hopper/attention/qk_product.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape, bool has_modifiers = false>
class MlaConsumer {
 public:
  QK_DEVICE MlaConsumer(const PackedParameters<Shape>& parameters, MlaStorage<Shape>& shared)
      : shared_(shared),
        queries_(parameters, shared.queue, shared.queries, 0),
        cache_(shared.cache_pipeline),
        handover_(shared.handover_pipeline) {}

  QK_DEVICE void lead(const PackedWork& work, int key_tiles) {
    queries_.begin(work);
    const KeyRange unmasked{uniform(work.blocks[0].unmasked.begin - work.first_key),
                            uniform(work.blocks[0].unmasked.end - work.first_key)};
    attend<true>(work, key_tiles, [&](Softmax& softmax, int stage, int tile) {
      Scores scores;
      start_qk<Shape>(scores, unhoisted(queries_.tile()), shared_.cache[stage]);
      const CacheScales scales = scales_of(stage);
      handover_.wait_until_empty();
      mma_wait<0>(scores);
      if constexpr (Shape::widens_keys) {
        scores.for_each([&](float& score, int, int) { score *= scales.key; });
      }
      const PerRow left =
          queries_.transform(scores, tile, {1, 1, holds_tile<Shape>(unmasked, tile * Shape::keys)});
      auto probabilities = softmax.update(scores, softmax.prepare(scores, {left, scales.value}));
      shared_.handover.write(probabilities, softmax.state().max, softmax.state().sum);
      handover_.fill().arrive_as_warp();
      return probabilities;
    });
  }

  QK_DEVICE void follow(const PackedWork& work, int key_tiles) {
    queries_.begin_without_queries(work);
    attend<false>(work, key_tiles, [&](Softmax& softmax, int stage, int /*tile*/) {
      const float value_scale = scales_of(stage).value;
      handover_.wait_until_full();
      auto probabilities = shared_.handover.read(softmax, value_scale);
      handover_.release();
      return probabilities;
    });
  }

 private:
  using Softmax = HalfSoftmax<Shape>;
  using Scores = typename Softmax::Logits;

  /// Each tile of the cache serves as both K and V.
  template <bool leads, class FindProbabilities>
  QK_DEVICE void attend(const Work& work, int key_tiles, FindProbabilities find_probabilities) {
    constexpr int first_column = leads ? 0 : Shape::value_size;
    Softmax softmax(false);
    Flushed<Shape, Softmax> flushed;
#pragma unroll 1
    for (int tile = key_tiles - 1; tile >= 0; --tile) {
      const int stage = cache_.wait_until_full();
      // In the widener, this fence would wait for the next tile's loads.
      if constexpr (Shape::widens_keys) fence_async_proxy();
      auto probabilities = find_probabilities(softmax, stage, tile);
      typename Softmax::PvProduct pv;
      softmax.start_pv(pv, probabilities, shared_.cache[stage], first_column);
      softmax.finish_pv(pv);
      cache_.release();
      if (tile > 0) flushed.flush_if_due(softmax, tile, work);
    }
    if constexpr (leads) queries_.fetch_next();
    flushed.restore(softmax, key_tiles);
    queries_.store(queries_.epilogue(first_column), softmax);
  }

  QK_DEVICE CacheScales scales_of(int stage) const {
    return Shape::widens_keys ? shared_.scales[stage] : CacheScales{1, 1};
  }

  MlaStorage<Shape>& shared_;
  PackedQueries<Shape, has_modifiers> queries_;
  Cursor<Shape::stages> cache_;
  Cursor<1> handover_;
};

}  // namespace quantkernels::gpu::hopper::attention
