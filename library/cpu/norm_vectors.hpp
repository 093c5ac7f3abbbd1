// Loops and sums over one row of a norm, in fp32 or fp64 vectors.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/convert.hpp"
#include "numerics/integers.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu {
inline namespace HWY_NAMESPACE {

template <class Real>
using Reals = hn::Vec<hn::ScalableTag<Real>>;

template <class Real>
inline constexpr int lanes_of = HWY_LANES(Real);

template <class Real>
HWY_INLINE Reals<Real> splat(Real value) {
  return hn::Set(hn::ScalableTag<Real>(), value);
}

HWY_INLINE Reals<double> load(const double* from) {
  return hn::LoadU(hn::ScalableTag<double>(), from);
}

HWY_INLINE void store(Reals<double> values, double* to) {
  hn::StoreU(values, hn::ScalableTag<double>(), to);
}

/// The columns of one vector. A row's last may be short, and then touches nothing past the row.
template <class Real, bool is_whole>
struct Columns {
  int first;
  int count;

  template <class T>
  HWY_INLINE Reals<Real> of(const T* row) const {
    if constexpr (is_whole) return load(row + first);
    std::array<T, lanes_of<Real>> elements{};
    std::memcpy(elements.data(), row + first, count * sizeof(T));
    return load(elements.data());
  }

  template <class T>
  HWY_INLINE void put(Reals<Real> values, T* row) const {
    if constexpr (is_whole) return store(values, row + first);
    std::array<T, lanes_of<Real>> elements{};
    store(values, elements.data());
    std::memcpy(row + first, elements.data(), count * sizeof(T));
  }

  // The kernels' own rows are padded to whole vectors.
  HWY_INLINE Reals<Real> of_padded(const Real* row) const { return load(row + first); }
  HWY_INLINE void put_padded(Reals<Real> values, Real* row) const { store(values, row + first); }
  HWY_INLINE void add_to_padded(Reals<Real> values, Real* row) const {
    put_padded(hn::Add(of_padded(row), values), row);
  }

  /// Zeroes the lanes past the row.
  HWY_INLINE Reals<Real> only(Reals<Real> values) const {
    if constexpr (is_whole) return values;
    return hn::IfThenElseZero(hn::FirstN(hn::ScalableTag<Real>(), count), values);
  }

  /// Asks for these columns of a later row, so that memory stays busy during arithmetic.
  template <class T>
  HWY_INLINE void prefetch(const T* row) const {
    __builtin_prefetch(row + first, /*write=*/0, /*locality=*/2);
  }
};

template <class Real, class Body>
HWY_INLINE void for_each_vector(int first, int end, const Body& body) {
  constexpr int step = lanes_of<Real>;
  for (; first + step <= end; first += step) body(Columns<Real, true>{first, step});
  if (first < end) body(Columns<Real, false>{first, end - first});
}

/// Two running sums take turns, so that an addition need not wait for the one before.
template <class Real>
class VectorSum {
 public:
  HWY_INLINE VectorSum() : next_(splat(Real{0})), other_(next_) {}

  HWY_INLINE void add(Reals<Real> values) { rotate(hn::Add(next_, values)); }
  HWY_INLINE void add_product(Reals<Real> a, Reals<Real> b) { rotate(hn::MulAdd(a, b, next_)); }
  HWY_INLINE Real total() const {
    return hn::GetLane(hn::SumOfLanes(hn::ScalableTag<Real>(), hn::Add(next_, other_)));
  }

 private:
  HWY_INLINE void rotate(Reals<Real> sum) {
    next_ = other_;
    other_ = sum;
  }

  Reals<Real> next_;
  Reals<Real> other_;
};

/// The means over a row of what `body(columns, sums)` adds to each of `count` sums.
template <class Real, int count, class Body>
HWY_INLINE std::array<double, count> row_means(int width, const Body& body) {
  // Moving to fp64 this often keeps the error from growing with the width.
  constexpr int stretch = 128 * lanes_of<Real>;
  std::array<double, count> means{};
  for (int first = 0; first < width; first += stretch) {
    VectorSum<Real> sums[count];
    for_each_vector<Real>(first, std::min(first + stretch, width),
                          [&](auto columns) HWY_ATTR { body(columns, sums); });
    for (int which = 0; which < count; ++which) means[which] += sums[which].total();
  }
  for (double& mean : means) mean /= std::max(width, 1);
  return means;
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu
HWY_AFTER_NAMESPACE();
