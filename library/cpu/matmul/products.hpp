// Matrix products small enough to be summed in registers.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/simd/load_pair.hpp"
#include "cpu/simd/transpose.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline matmul {
inline namespace HWY_NAMESPACE {

inline constexpr int vector_registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

/// Rows of adjacent elements.
template <class T>
struct Rows {
  T* data;
  std::int64_t stride;

  HWY_INLINE T* operator[](std::int64_t row) const { return data + row * stride; }
  HWY_INLINE Rows from(std::int64_t row, int column = 0) const {
    return {(*this)[row] + column, stride};
  }
};

template <std::size_t rows, std::size_t columns>
using VectorGrid = std::array<std::array<Floats, columns>, rows>;

template <int rows, int columns>
HWY_INLINE VectorGrid<rows, columns> zero_grid() {
  VectorGrid<rows, columns> grid{};
  QK_UNROLL for (int row = 0; row < rows; ++row) {
    QK_UNROLL for (int column = 0; column < columns; ++column) {
      grid[row][column] = hn::Zero(FloatTag());
    }
  }
  return grid;
}

template <std::size_t rows, std::size_t columns>
HWY_INLINE void store_grid(const VectorGrid<rows, columns>& grid, Rows<float> to) {
  QK_UNROLL for (std::size_t row = 0; row < rows; ++row) {
    QK_UNROLL for (std::size_t column = 0; column < columns; ++column) {
      store(grid[row][column], to[row] + column * lanes);
    }
  }
}

struct FusedMultiplyAdd {
  HWY_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    return hn::MulAdd(a, b, sum);
  }
};

/// `left` [rows, depth] times `right` [depth, vectors * lanes], less `pair_factor`.
template <int rows, int vectors, class Arithmetic = FusedMultiplyAdd, class LeftRows,
          class RightRows>
HWY_INLINE VectorGrid<rows, vectors> multiply(LeftRows left, RightRows right, int depth) {
  auto sums = zero_grid<rows, vectors>();
#pragma GCC unroll 2
  for (std::int64_t step = 0; step < depth; ++step) {
    VectorGrid<vectors / 2, 2> pairs{};
    QK_UNROLL for (int pair = 0; pair < vectors / 2; ++pair) {
      pairs[pair] = load_pair(right[step] + pair * 2 * lanes);
    }
    QK_UNROLL for (int row = 0; row < rows; ++row) {
      const Floats factor = hn::Set(FloatTag(), left[row][step]);
      QK_UNROLL for (int vector = 0; vector < vectors; ++vector) {
        sums[row][vector] =
            Arithmetic::multiply_add(factor, pairs[vector / 2][vector % 2], sums[row][vector]);
      }
    }
  }
  return sums;
}

/// Writes the dot product of each row of `left` with each of `right` to `out` [rows, 4], less
/// `pair_factor`. `depth` is a multiple of two vectors.
template <int rows, class T>
HWY_INLINE void dot_products(Rows<float> left, const std::array<const T*, 4>& right, int depth,
                             Rows<float> out) {
  constexpr int at_once = rows * 4 <= vector_registers / 2 ? 4 : 2;
  auto sums = zero_grid<rows, 4>();
  QK_UNROLL for (int first = 0; first < 4; first += at_once) {
    for (std::int64_t step = 0; step < depth; step += 2 * lanes) {
      VectorGrid<at_once, 2> pairs{};
      QK_UNROLL for (int pair = 0; pair < at_once; ++pair) {
        pairs[pair] = load_pair(right[first + pair] + step);
      }
      QK_UNROLL for (int half = 0; half < 2; ++half) {
        QK_UNROLL for (int row = 0; row < rows; ++row) {
          const Floats factors = load(left[row] + step + half * lanes);
          QK_UNROLL for (int pair = 0; pair < at_once; ++pair) {
            Floats& sum = sums[row][first + pair];
            sum = hn::MulAdd(factors, pairs[pair][half], sum);
          }
        }
      }
    }
  }
  QK_UNROLL for (int row = 0; row < rows; ++row) { store_lane_sums(sums[row], out[row]); }
}

/// Calls `body` with `count`, from 1 to `limit`, as a compile-time constant.
template <int limit, class Body>
HWY_INLINE void with_constant(int count, const Body& body) {
  if (count == limit) {
    body(std::integral_constant<int, limit>());
  } else if constexpr (limit > 1) {
    with_constant<limit - 1>(count, body);
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline matmul
HWY_AFTER_NAMESPACE();
