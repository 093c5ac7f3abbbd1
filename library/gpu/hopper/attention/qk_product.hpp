// Multiplying a warpgroup's queries by a tile of keys.
#pragma once

#include <type_traits>

#include "gpu/hopper/wgmma/mma.hpp"

namespace quantkernels::gpu::hopper::attention {

/// Each half of the head is summed apart. The registers hold the first and a strip of the second.
template <class Shape>
QK_DEVICE void multiply_in_strips(Accumulator<Shape::keys>& scores,
                                  const typename Shape::QueryTile& queries,
                                  const typename Shape::KeyTile& keys) {
  constexpr int half = Shape::head_size / 2;
  constexpr int strip = Shape::has_modifiers || Shape::is_packed ? 32 : 64;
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
    multiply_in_strips<Shape>(scores, queries, keys);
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
