// Multiplying a warpgroup's queries by each tile of keys as it arrives.
#pragma once

#include "gpu/hopper/attention/shared.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape>
class QkProduct {
 public:
  using Scores = Accumulator<Shape::keys>;

  QK_DEVICE QkProduct(SharedStorage<Shape>& shared, int consumer)
      : shared_(shared),
        consumer_(consumer),
        queries_(shared.query_pipeline),
        keys_(shared.key_pipeline) {}

  QK_DEVICE void wait_for_queries() const { queries_.wait_until_full(); }

  QK_DEVICE TileMetadata start(Scores& scores) {
    const int stage = keys_.wait_until_full();
    if constexpr (Shape::scores_in_halves) {
      multiply_in_halves(scores, shared_.keys[stage]);
    } else {
      mma_async(scores, k_major(queries()), k_major<Shape::head_size>(shared_.keys[stage]));
    }
    return shared_.metadata[stage][consumer_];
  }

  /// `pending` MMAs that started later stay in flight.
  template <int pending>
  QK_DEVICE void wait(Scores& scores, bool is_last_of_work) {
    mma_wait<pending>(scores);
    keys_.release();
    if (is_last_of_work) queries_.release();
  }

 private:
  QK_DEVICE const typename Shape::QueryTile& queries() const {
    return shared_.queries[queries_.stage()][consumer_];
  }

  /// Each half of the head is summed apart. The registers hold three of the four quarters at once.
  QK_DEVICE void multiply_in_halves(Scores& scores, const typename Shape::KeyTile& keys) const {
    constexpr int half_keys = Shape::keys / 2;
    constexpr int half_head = Shape::head_size / 2;
    Accumulator<half_keys> quarters[2][2];
    const auto start = [&](int key_half, int head_half) {
      mma_async(quarters[key_half][head_half], k_major(queries(), 0, head_half * half_head),
                k_major<half_head>(keys, key_half * half_keys, head_half * half_head));
    };
    const auto add = [&](int key_half) {
      quarters[key_half][0].for_each([&](float first, int row, int j) {
        scores(row, key_half * half_keys / 4 + j) = first + quarters[key_half][1](row, j);
      });
    };
    start(0, 0);
    start(0, 1);
    start(1, 0);
    mma_wait<1>(quarters[0][0], quarters[0][1]);
    add(0);
    start(1, 1);
    mma_wait<0>(quarters[1][0], quarters[1][1]);
    add(1);
  }

  SharedStorage<Shape>& shared_;
  int consumer_;
  Cursor<Shape::query_stages> queries_;
  Cursor<Shape::stages> keys_;
};

}  // namespace quantkernels::gpu::hopper::attention
