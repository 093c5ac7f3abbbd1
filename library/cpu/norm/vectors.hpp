// Loops and sums over one row of a norm, in fp32 or fp64 vectors.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/scratch.hpp"
#include "cpu/simd/convert.hpp"

/// A pack stays in registers only if everything that it passes through is inlined.
#define QK_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::norm {
inline namespace HWY_NAMESPACE {

/// A few vectors of adjacent columns. They share each test of an option, and their sums do not
/// wait for each other.
template <class Real>
struct Pack {
  using Tag = hn::ScalableTag<Real>;
  static constexpr int lanes = HWY_LANES(Real);
  static constexpr int parts = lanes * sizeof(Real) >= cache_line_bytes ? 2 : 4;
  static constexpr int size = parts * lanes;

  /// GCC would compile a defaulted one for the baseline, where NEON's vectors cannot be inlined.
  HWY_INLINE Pack() {}  // NOLINT(modernize-use-equals-default)

  template <class Make>
  HWY_INLINE static Pack of(const Make& make) {
    Pack pack;
    QK_UNROLL for (int part = 0; part < parts; ++part) pack.vectors[part] = make(part);
    return pack;
  }

  HWY_INLINE static Pack splat(Real value) {
    return of([&](int) QK_INLINE_LAMBDA { return hn::Set(Tag(), value); });
  }

  template <class T>
  HWY_INLINE static Pack read(const T* from) {
    return of([&](int part) QK_INLINE_LAMBDA { return read_vector(from + part * lanes); });
  }

  template <class T>
  HWY_INLINE void write(T* to) const {
    QK_UNROLL for (int part = 0; part < parts; ++part) {
      write_vector(vectors[part], to + part * lanes);
    }
  }

  HWY_INLINE Pack operator+(const Pack& other) const {
    return of([&](int part)
                  QK_INLINE_LAMBDA { return hn::Add(vectors[part], other.vectors[part]); });
  }
  HWY_INLINE Pack operator-(const Pack& other) const {
    return of([&](int part)
                  QK_INLINE_LAMBDA { return hn::Sub(vectors[part], other.vectors[part]); });
  }
  HWY_INLINE Pack operator*(const Pack& other) const {
    return of([&](int part)
                  QK_INLINE_LAMBDA { return hn::Mul(vectors[part], other.vectors[part]); });
  }
  HWY_INLINE Pack plus_product(const Pack& a, const Pack& b) const {
    return of([&](int part) QK_INLINE_LAMBDA {
      return hn::MulAdd(a.vectors[part], b.vectors[part], vectors[part]);
    });
  }

  HWY_INLINE Real total() const {
    auto sum = hn::Add(vectors[0], vectors[1]);
    if constexpr (parts == 4) sum = hn::Add(sum, hn::Add(vectors[2], vectors[3]));
    return hn::GetLane(hn::SumOfLanes(Tag(), sum));
  }

  hn::Vec<Tag> vectors[parts];

 private:
  // Any NaN will do in a norm, so fp16 takes the processor's conversions as they are.
  template <class T>
  static constexpr bool is_native_fp16 = QK_HAS_VECTORS && std::is_same_v<T, Fp16>;

  template <class T>
  HWY_INLINE static hn::Vec<Tag> read_vector(const T* from) {
    if constexpr (std::is_same_v<T, Real>) {
      return hn::LoadU(Tag(), from);
    } else if constexpr (is_native_fp16<T>) {
      const hn::Rebind<hwy::float16_t, Tag> halves;
      return hn::PromoteTo(Tag(), hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
    } else {
      return load(from);
    }
  }

  template <class T>
  HWY_INLINE static void write_vector(hn::Vec<Tag> values, T* to) {
    if constexpr (std::is_same_v<T, Real>) {
      hn::StoreU(values, Tag(), to);
    } else if constexpr (is_native_fp16<T>) {
      const hn::Rebind<hwy::float16_t, Tag> halves;
      hn::StoreU(hn::DemoteTo(halves, values), halves, reinterpret_cast<hwy::float16_t*>(to));
    } else {
      store(values, to);
    }
  }
};

/// The columns of one pack. A row's last may be short, and then touches nothing past the row.
template <class Real, bool is_whole>
struct Columns {
  using Reals = Pack<Real>;

  int first;
  int count;

  template <class T>
  HWY_INLINE Reals of(const T* row) const {
    if constexpr (is_whole) return Reals::read(row + first);
    std::array<T, Reals::size> elements{};
    std::memcpy(elements.data(), row + first, count * sizeof(T));
    return Reals::read(elements.data());
  }

  template <class T>
  HWY_INLINE void put(const Reals& values, T* row) const {
    if constexpr (is_whole) return values.write(row + first);
    std::array<T, Reals::size> elements{};
    values.write(elements.data());
    std::memcpy(row + first, elements.data(), count * sizeof(T));
  }

  // The kernels' own rows are padded to whole packs.
  HWY_INLINE Reals of_padded(const Real* row) const { return Reals::read(row + first); }
  HWY_INLINE void put_padded(const Reals& values, Real* row) const { values.write(row + first); }
  HWY_INLINE void add_to_padded(const Reals& values, Real* row) const {
    put_padded(of_padded(row) + values, row);
  }

  /// Zeroes the lanes past the row.
  HWY_INLINE Reals only(const Reals& values) const {
    if constexpr (is_whole) return values;
    return Reals::of([&](int part) QK_INLINE_LAMBDA {
      const int inside = std::clamp(count - part * Reals::lanes, 0, Reals::lanes);
      return hn::IfThenElseZero(hn::FirstN(typename Reals::Tag(), inside), values.vectors[part]);
    });
  }

  /// Asks for these columns of a later row, so that memory stays busy during arithmetic.
  template <class T>
  HWY_INLINE void prefetch(const T* row, std::uintptr_t bytes_ahead = 0) const {
    const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(row + first) + bytes_ahead;
    for (std::size_t byte = 0; byte < Reals::size * sizeof(T); byte += cache_line_bytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(start + byte));
    }
  }

  /// Stores wait in order for their cache lines, so an output's are asked for early.
  template <class T>
  HWY_INLINE void prefetch_output(const T* row) const {
    prefetch(row, 2048);
  }

  template <class T>
  HWY_INLINE void put_out(const Reals& values, T* row) const {
    prefetch_output(row);
    put(values, row);
  }
};

template <class Real, class Body>
HWY_INLINE void for_each_pack(int first, int end, const Body& body) {
  constexpr int step = Pack<Real>::size;
  for (; first + step <= end; first += step) body(Columns<Real, true>{first, step});
  if (first < end) body(Columns<Real, false>{first, end - first});
}

/// The sums over a row of what `body(columns, sums)` adds to each of `count` packs.
template <class Real, int count, class Body>
HWY_INLINE std::array<double, count> row_sums(int width, const Body& body) {
  // Moving to fp64 this often keeps the error from growing with the width.
  constexpr int stretch = 64 * Pack<Real>::size;
  std::array<double, count> totals{};
  for (int first = 0; first < width; first += stretch) {
    Pack<Real> sums[count];
    for (Pack<Real>& sum : sums) sum = Pack<Real>::splat(0);
    for_each_pack<Real>(first, std::min(first + stretch, width),
                        [&](auto columns) QK_INLINE_LAMBDA { body(columns, sums); });
    for (int which = 0; which < count; ++which) totals[which] += sums[which].total();
  }
  return totals;
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::norm
HWY_AFTER_NAMESPACE();
