// MLA's two consumers. An output of 64 × 512 is too large for one warpgroup's registers, so each
// has half of its columns. The leader also finds the probabilities, and hands them to the follower.
#pragma once

#include "gpu/hopper/attention/copies.hpp"
#include "gpu/hopper/attention/flush.hpp"
#include "gpu/hopper/attention/half_softmax.hpp"
#include "gpu/hopper/attention/packed_queries.hpp"
#include "gpu/hopper/attention/qk_product.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Each of the leader's threads writes to the follower's thread that has the same rows.
template <class Shape>
struct Handover {
  using Probabilities = typename HalfSoftmax<Shape>::Probabilities;
  static constexpr int vectors = Probabilities::word_count / 4;

  QK_DEVICE void write(const Probabilities& probabilities, PerRow max, PerRow sum) {
    const int thread = thread_index() % warpgroup_size;
    QK_UNROLL for (int i = 0; i < vectors; ++i) {
      const std::uint32_t* from = &probabilities.words[4 * i];
      words[i][thread] = {{from[0], from[1], from[2], from[3]}};
    }
    rows[thread] = {max[0], max[1], sum[0], sum[1]};
  }

  QK_DEVICE Probabilities read(HalfSoftmax<Shape>& softmax) const {
    const int thread = thread_index() % warpgroup_size;
    Probabilities probabilities;
    QK_UNROLL for (int i = 0; i < vectors; ++i) {
      const Words<4> from = words[i][thread];
      QK_UNROLL for (int j = 0; j < 4; ++j) probabilities.words[4 * i + j] = from.at[j];
    }
    const float4 found = rows[thread];
    softmax.follow({found.x, found.y}, {found.z, found.w});
    return probabilities;
  }

  Words<4> words[vectors][warpgroup_size];
  float4 rows[warpgroup_size];
};

template <class Shape>
struct MlaStorage {
  using Loader = typename Shape::Loader;
  using Leader = typename Shape::Leader;
  using Follower = typename Shape::Follower;

  typename Shape::QueryTile queries;
  typename Shape::KeyTile cache[Shape::stages];
  Handover<Shape> handover;

  WorkQueue<PackedWork, 2, Loader, Together<Leader, Follower>> queue;
  Pipeline<Shape::stages, Loader, Together<Leader, Follower>> cache_pipeline;
  Pipeline<1, Leader, Follower> handover_pipeline;
  Barrier ragged_arrival;

  QK_DEVICE void initialize() {
    queue.pipeline.initialize();
    cache_pipeline.initialize();
    handover_pipeline.initialize();
    ragged_arrival.initialize(Loader::arrivals);
    fence_async_proxy();
  }
};

template <class Shape, bool has_modifiers = false>
class MlaConsumer {
 public:
  QK_DEVICE MlaConsumer(const PackedParameters<Shape>& parameters, MlaStorage<Shape>& shared)
      : shared_(shared),
        queries_(parameters, shared.queries, 0),
        cache_(shared.cache_pipeline),
        handover_(shared.handover_pipeline) {}

  QK_DEVICE void lead(const PackedWork& work, int key_tiles) {
    queries_.begin(work);
    const KeyRange unmasked{uniform(work.blocks[0].unmasked.begin - work.first_key),
                            uniform(work.blocks[0].unmasked.end - work.first_key)};
    attend(work, key_tiles, 0, [&](Softmax& softmax, const Tile& keys, int tile) {
      typename Softmax::Logits scores;
      start_qk<Shape>(scores, queries_.tile(), keys);
      mma_wait<0>(scores);
      const PerRow scales =
          queries_.transform(scores, tile, {1, 1, holds_tile<Shape>(unmasked, tile * Shape::keys)});
      auto probabilities = softmax.update(scores, softmax.prepare(scores, {scales, 1}));
      // A sum of NaN also tells the follower of an invalid sequence.
      const PerRow sum = queries_.is_valid() ? softmax.state().sum : PerRow{NAN, NAN};
      handover_.wait_until_empty();
      shared_.handover.write(probabilities, softmax.state().max, sum);
      handover_.fill().arrive_as_warp();
      return probabilities;
    });
  }

  QK_DEVICE void follow(const PackedWork& work, int key_tiles) {
    queries_.begin_without_queries(work);
    attend(work, key_tiles, Shape::value_size, [&](Softmax& softmax, const Tile&, int /*tile*/) {
      handover_.wait_until_full();
      auto probabilities = shared_.handover.read(softmax);
      handover_.release();
      return probabilities;
    });
  }

 private:
  using Softmax = HalfSoftmax<Shape>;
  using Tile = typename Shape::KeyTile;

  /// Each tile of the cache serves as both K and V.
  template <class FindProbabilities>
  QK_DEVICE void attend(const Work& work, int key_tiles, int first_column,
                        FindProbabilities find_probabilities) {
    Softmax softmax(false);
    Flushed<Shape, Softmax> flushed;
#pragma unroll 1
    for (int tile = key_tiles - 1; tile >= 0; --tile) {
      const Tile& cache = shared_.cache[cache_.wait_until_full()];
      auto probabilities = find_probabilities(softmax, cache, tile);
      typename Softmax::PvProduct pv;
      softmax.start_pv(pv, probabilities, cache, first_column);
      softmax.finish_pv(pv);
      cache_.release();
      if (tile > 0) flushed.flush_if_due(softmax, tile, work);
    }
    flushed.restore(softmax, key_tiles);
    queries_.store(queries_.epilogue(first_column), softmax);
  }

  MlaStorage<Shape>& shared_;
  PackedQueries<Shape, has_modifiers> queries_;
  Cursor<Shape::stages> cache_;
  Cursor<1> handover_;
};

}  // namespace quantkernels::gpu::hopper::attention
