// What the forward and backward norms share: their own rows of memory, and dropout.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/norm/vectors.hpp"
#include "cpu/scratch.hpp"
#include "problem/norm.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::norm {
inline namespace HWY_NAMESPACE {

/// Less work than this does not repay waking a thread.
inline constexpr int norm_elements_per_worker = 16384;

/// For `items` that hold the problem's elements between them.
inline int norm_workers(const NormRows& problem, std::int64_t items, int threads) {
  const std::int64_t worthwhile = problem.rows * problem.width / norm_elements_per_worker;
  return static_cast<int>(std::clamp<std::int64_t>(std::min(worthwhile, items), 1, threads));
}

/// Uninitialised rows, each with room for a last whole pack or dropout group.
template <class Real>
class PaddedRows {
 public:
  PaddedRows(std::int64_t count, int width)
      : bytes_(
            round_up((width + std::max(Pack<Real>::size, DropoutStream::group_size)) * sizeof(Real),
                     cache_line_bytes)),
        memory_(1, count * bytes_) {}

  Real* operator[](std::int64_t index) const {
    return memory_.arena(0).take<Real>(0) + index * (bytes_ / sizeof(Real));
  }

  /// Left to the thread that will use the row.
  Real* cleared(std::int64_t index) const {
    return static_cast<Real*>(std::memset((*this)[index], 0, bytes_));
  }

 private:
  std::size_t bytes_;
  Scratch memory_;
};

HWY_NOINLINE inline std::int64_t uneven_offset(const RowTensor& tensor, std::int64_t row) {
  return tensor.offset(row);
}

/// Null for an absent tensor. Keeps the divisions that few tensors need out of line.
template <class T>
HWY_INLINE T* row_of(const RowTensor& tensor, std::int64_t row) {
  return static_cast<T*>(tensor.data) +
         (tensor.inner_axes == 0 ? row * tensor.stride : uneven_offset(tensor, row));
}

/// Gives `to`, or null for an absent vector.
template <class Input, class Real>
Real* widen_vector(const ColumnVector& vector, int width, Real* to) {
  if (!vector.is_present) return nullptr;
  if (vector.is_fp32) {
    std::fill_n(std::copy_n(static_cast<const float*>(vector.data), width, to), Pack<Real>::size,
                0);
    return to;
  }
  for_each_pack<Real>(0, width, [&](auto columns) QK_INLINE_LAMBDA {
    columns.put_padded(columns.of(static_cast<const Input*>(vector.data)), to);
  });
  return to;
}

/// Either row may be null, for nothing to do.
template <class Real>
void multiply_row(Real* values, const Real* factors, int width) {
  if (values == nullptr || factors == nullptr) return;
  for (int column = 0; column < width; ++column) values[column] *= factors[column];
}

/// (weight + weight_offset) × smoothing
template <class Input, class Real>
const Real* whole_weight(const NormRows& problem, const Real* smoothing, Real* to) {
  if (widen_vector<Input>(problem.weight, problem.width, to) == nullptr) {
    std::fill_n(to, problem.width + Pack<Real>::size, 1);
  } else if (problem.weight_offset != 0) {
    for (int column = 0; column < problem.width; ++column) to[column] += problem.weight_offset;
  }
  multiply_row(to, smoothing, problem.width);
  return to;
}

/// Applies the problem's dropout to one padded row.
template <class Real>
void drop_from_row(const NormRows& problem, std::int64_t row, Real* values) {
  using Bits = std::conditional_t<sizeof(Real) == 8, std::uint64_t, std::uint32_t>;
  const auto scale = static_cast<Real>(problem.dropout.keep_scale);
  // Without a branch, which a random mask would defeat.
  const auto apply = [&](int column, Bits is_kept) HWY_ATTR {
    values[column] = std::bit_cast<Real>(std::bit_cast<Bits>(values[column] * scale) & -is_kept);
  };
  const int width = problem.width;
  if (problem.dropout.mask.is_present) {
    const auto* const mask = row_of<const std::uint8_t>(problem.dropout.mask, row);
    for (int column = 0; column < width; ++column) apply(column, mask[column] != 0);
    return;
  }
  const DropoutStream stream = problem.dropout.stream();
  for (int first = 0; first < width; first += DropoutStream::group_size) {
    const std::uint32_t kept = stream.kept(DropoutStream::group_of(row, first, width));
    for (int index = 0; index < DropoutStream::group_size; ++index) {
      apply(first + index, kept >> index & 1U);
    }
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::norm
HWY_AFTER_NAMESPACE();
