// Multiplying a warpgroup's queries by each tile of keys as it arrives.
#pragma once

#include "gpu/hopper/attention/shared.hpp"

namespace quantkernels::gpu::hopper::attention {

template <class Shape>
class Scorer {
 public:
  using Scores = Accumulator<Shape::keys>;

  QK_DEVICE Scorer(AttentionShared<Shape>& shared, int consumer)
      : shared_(shared),
        consumer_(consumer),
        query_ring_(shared.query_ring),
        key_ring_(shared.key_ring) {}

  QK_DEVICE void wait_for_queries() const { query_ring_.wait_until_filled(); }

  QK_DEVICE TileNote start(Scores& scores) {
    const int slot = key_ring_.wait_until_filled();
    if constexpr (Shape::scores_in_halves) {
      score_in_halves(scores, shared_.keys[slot]);
    } else {
      start_product<Shape::head_size>(scores, queries(), shared_.keys[slot]);
    }
    return shared_.notes[slot][consumer_];
  }

  /// `pending` products that started later stay in flight.
  template <int pending>
  QK_DEVICE void finish(Scores& scores, bool is_last_of_work) {
    finish_product<pending>(scores);
    key_ring_.release();
    if (is_last_of_work) query_ring_.release();
  }

 private:
  QK_DEVICE const typename Shape::QueryTile& queries() const {
    return shared_.queries[query_ring_.slot()][consumer_];
  }

  /// Each half of the head is summed apart. The registers hold three of the four quarters at once.
  QK_DEVICE void score_in_halves(Scores& scores, const typename Shape::KeyTile& keys) const {
    constexpr int half_keys = Shape::keys / 2;
    Accumulator<half_keys> quarters[2][2];
    const auto start = [&](int key_half, int head_half) {
      start_product<Shape::head_size / 2>(quarters[key_half][head_half], queries(), keys,
                                          {.b_row = key_half * half_keys, .part = head_half});
    };
    const auto add = [&](int key_half) {
      quarters[key_half][0].pin();
      quarters[key_half][1].pin();
      quarters[key_half][0].for_each([&](float first, int row, int item) {
        scores.at(row, key_half * half_keys / 4 + item) =
            first + quarters[key_half][1].at(row, item);
      });
    };
    start(0, 0);
    start(0, 1);
    start(1, 0);
    finish_products<1>();
    add(0);
    start(1, 1);
    finish_products<0>();
    add(1);
  }

  AttentionShared<Shape>& shared_;
  int consumer_;
  RingCursor<Shape::query_stages> query_ring_;
  RingCursor<Shape::stages> key_ring_;
};

}  // namespace quantkernels::gpu::hopper::attention
