// The compile-time query for a target's matrix (MMA) instructions.
#pragma once

#include <cstddef>
#include <type_traits>

#include "quantkernels/matrix_table.hpp"
#include "quantkernels/matrix_type.hpp"

namespace quantkernels {

/// Stands for an A or a B that has one `Scale` for each `block` of K.
template <class Element, class Scale, std::size_t block>
struct BlockScaled {};

namespace detail {

template <class T>
struct MatrixOperand {
  static constexpr matrix_type type = matrix_type_of<T>;
  static constexpr bool has_scales_of(const MatrixShapeAndTypes& row) { return !row.is_scaled(); }
};

template <class Element, class Scale, std::size_t block>
struct MatrixOperand<BlockScaled<Element, Scale, block>> {
  static constexpr matrix_type type = matrix_type_of<Element>;
  static constexpr bool has_scales_of(const MatrixShapeAndTypes& row) {
    return row.scale_type == matrix_type_of<Scale> && row.scale_block == block;
  }
};

/// All 0 when there is none.
struct MatrixShape {
  std::size_t m;
  std::size_t n;
  std::size_t k;
};

/// The target's largest shape for these types that matches the nonzero sizes.
template <class A, class B, class C, class D>
constexpr MatrixShape largest_matrix_shape(matrix_target target, std::size_t m, std::size_t n,
                                           std::size_t k) {
  using Left = MatrixOperand<std::remove_cv_t<A>>;
  using Right = MatrixOperand<std::remove_cv_t<B>>;
  const MatrixTargetRows& rows = matrix_targets[static_cast<int>(target)];
  for (int index = rows.begin; index < rows.end; ++index) {
    const MatrixShapeAndTypes& row = matrix_rows[index];
    if (row.has_types(Left::type, Right::type, matrix_type_of<C>, matrix_type_of<D>) &&
        Left::has_scales_of(row) && Right::has_scales_of(row) && row.has_shape(m, n, k)) {
      // One of each dimension's maximum and exact size is 0.
      return {m != 0 ? m : row.max_msize + row.msize, n != 0 ? n : row.max_nsize + row.nsize,
              k != 0 ? k : row.max_ksize + row.ksize};
    }
  }
  return {};
}

}  // namespace detail

/// Whether `matrix_params` with the same arguments compiles.
template <matrix_target Target, class A, class B, class C, class D = C, std::size_t m = 0,
          std::size_t n = 0, std::size_t k = 0>
inline constexpr bool matrix_supports =
    detail::largest_matrix_shape<A, B, C, D>(Target, m, n, k).m != 0;

/// The shape of one instruction that computes D = A × B + C. Sizes that are left out, or 0, come
/// from the largest shape that has the others. Using a member fails to compile if there is no such
/// shape.
template <matrix_target Target, class A, class B, class C, class D = C, std::size_t m = 0,
          std::size_t n = 0, std::size_t k = 0>
class matrix_params : detail::MatrixCheck<Target, matrix_supports<Target, A, B, C, D>,
                                          matrix_supports<Target, A, B, C, D, m, n, k>> {
  static constexpr detail::MatrixShape shape =
      detail::largest_matrix_shape<A, B, C, D>(Target, m, n, k);

 public:
  static constexpr std::size_t M = shape.m;
  static constexpr std::size_t N = shape.n;
  static constexpr std::size_t K = shape.k;
};

}  // namespace quantkernels
