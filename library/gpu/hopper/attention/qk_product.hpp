// Multiplying a warpgroup's queries by a tile of keys.
#pragma once

#include <type_traits>

#include "gpu/hopper/wgmma/mma.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Each half of the head is summed apart. The registers hold three of the four quarters at once.
template <class Shape>
QK_DEVICE void multiply_in_quarters(Accumulator<Shape::keys>& scores,
                                    const typename Shape::QueryTile& queries,
                                    const typename Shape::KeyTile& keys) {
  constexpr int half_keys = Shape::keys / 2;
  constexpr int half_head = Shape::head_size / 2;
  Accumulator<half_keys> quarters[2][2];
  const auto start = [&](int key_half, int head_half) {
    mma_async(quarters[key_half][head_half], k_major(queries, 0, head_half * half_head),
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

/// The same, for a kernel whose registers hold only the first half and a strip of the second.
template <class Shape>
QK_DEVICE void multiply_in_strips(Accumulator<Shape::keys>& scores,
                                  const typename Shape::QueryTile& queries,
                                  const typename Shape::KeyTile& keys) {
  constexpr int half = Shape::head_size / 2;
  constexpr int strip = 32;
  mma_async(scores, k_major(queries), k_major<half>(keys));
  QK_UNROLL for (int first = 0; first < Shape::keys; first += strip) {
    Accumulator<strip> rest;
    mma_async(rest, k_major(queries, 0, half), k_major<half>(keys, first, half));
    mma_wait<0>(scores, rest);
    rest.for_each([&](float value, int row, int j) { scores(row, first / 4 + j) += value; });
  }
}

template <class Shape>
using QkProduct =
    Accumulator<Shape::keys,
                std::conditional_t<std::is_integral_v<typename Shape::Input>, int, float>>;

template <class Shape>
QK_DEVICE void start_qk(QkProduct<Shape>& scores, const typename Shape::QueryTile& queries,
                        const typename Shape::KeyTile& keys) {
  if constexpr (Shape::scores_in_halves) {
    if constexpr (Shape::has_modifiers || Shape::is_packed) {
      multiply_in_strips<Shape>(scores, queries, keys);
    } else {
      multiply_in_quarters<Shape>(scores, queries, keys);
    }
  } else {
    mma_async(scores, k_major(queries), k_major<Shape::head_size>(keys));
  }
}

template <int keys>
QK_DEVICE Accumulator<keys>& as_floats(Accumulator<keys>& product) {
  return product;
}

template <int keys>
QK_DEVICE Accumulator<keys> as_floats(Accumulator<keys, int>& product) {
  Accumulator<keys> scores;
  product.for_each([&](int sum, int row, int j) { scores(row, j) = static_cast<float>(sum); });
  return scores;
}

}  // namespace quantkernels::gpu::hopper::attention
