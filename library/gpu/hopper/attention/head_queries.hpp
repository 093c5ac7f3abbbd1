// A consumer's query block, where that is 64 queries of one head, which arrive by TMA.
#pragma once

#include "gpu/hopper/attention/epilogue.hpp"
#include "gpu/hopper/attention/transform.hpp"

namespace quantkernels::gpu::hopper::attention {

/// For the producer's whole warp.
template <class Shape>
QK_DEVICE void load_queries(const Parameters& parameters, SharedStorage<Shape>& shared,
                            const Work& work, Cursor<Shape::query_stages>& cursor) {
  auto& tiles = shared.queries[cursor.wait_until_empty()];
  Barrier& arrival = cursor.fill();
  if (is_elected()) {
    const int batch = parameters.problem.cu_seqlens_q.is_present() ? 0 : work.sequence.index;
    arrival.arrive_expecting(sizeof(tiles));
    QK_UNROLL for (int consumer = 0; consumer < Shape::consumers; ++consumer) {
      const QueryBlock& block = work.blocks[consumer];
      const int token = work.sequence.query_offset + block.first_row;
      tma_load(tiles[consumer], parameters.q, {0, token, block.head, batch}, arrival);
    }
  }
  __syncwarp();
}

template <class Shape>
class HeadQueries {
 public:
  static constexpr bool has_modifiers = Shape::has_modifiers;
  static constexpr bool applies_key_scales = false;

  QK_DEVICE HeadQueries(const Parameters& parameters, SharedStorage<Shape>& shared, int consumer)
      : parameters_(parameters),
        problem_(parameters.problem),
        shared_(shared),
        consumer_(consumer),
        cursor_(shared.query_pipeline) {}

  QK_DEVICE void begin(const Work& work) {
    work_ = &work;
    cursor_.wait_until_full();
    if (has_modifiers && problem_.softcap != 0) means_ = mean_logits();
  }

  QK_DEVICE const typename Shape::QueryTile& tile() const {
    return shared_.queries[cursor_.stage()][consumer_];
  }
  QK_DEVICE void release() { cursor_.release(); }
  QK_DEVICE static void fetch_next() {}

  QK_DEVICE PerRow transform(Accumulator<Shape::keys>& scores, int tile,
                             TileMetadata metadata) const {
    PerRow scales{metadata.score_scale, metadata.score_scale};
    if (has_modifiers && problem_.q_scales.is_per_token()) scales = scales * rows().query_scales();
    return transform_scores<Shape, has_modifiers>(scores, rows(), tile, scales, means_,
                                                  metadata.is_ordinary != 0);
  }

  QK_DEVICE Epilogue<Shape> epilogue() const {
    return {rows(), mean_logits(), work_->sequence.is_valid};
  }

  template <class Softmax>
  QK_DEVICE static void store(const Epilogue<Shape>& epilogue, Softmax& softmax) {
    epilogue.store(softmax);
  }

 private:
  QK_DEVICE QueryRows<false> rows() const {
    return {problem_, *work_, work_->blocks[consumer_], parameters_.schedule.group};
  }
  QK_DEVICE PerRow mean_logits() const {
    return rows().template mean_logits<typename Shape::Input>();
  }

  const Parameters& parameters_;
  const AttentionProblem& problem_;
  SharedStorage<Shape>& shared_;
  int consumer_;
  Cursor<Shape::query_stages> cursor_;

  // The current work's.
  const Work* work_ = nullptr;
  PerRow means_{};  ///< For a soft cap
};

}  // namespace quantkernels::gpu::hopper::attention
