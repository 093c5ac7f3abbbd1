// The ways to multiply vectors. An arithmetic has:
//
//   Word           a lane, which holds `per_word` neighbours along K, or a sum of their products
//   read           two vectors of words from an operand; lone elements lack `pair_factor`
//   multiply_add   adds to each lane of a sum the products within that lane
//   b_offset       what `multiply_add` needs added to each element of b, by `offset_b`
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/matmul/products.hpp"
#include "cpu/simd/formats.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline matmul {
inline namespace HWY_NAMESPACE {

template <class T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;

template <class T>
inline constexpr int lanes_of = HWY_LANES(T);

template <class T>
HWY_INLINE VectorOf<T> load_vector(const T* from) {
  return hn::LoadU(hn::ScalableTag<T>(), from);
}

template <class T>
HWY_INLINE void store_vector(VectorOf<T> values, T* to) {
  hn::StoreU(values, hn::ScalableTag<T>(), to);
}

template <class T>
HWY_INLINE VectorOf<T> broadcast(T value) {
  return hn::Set(hn::ScalableTag<T>(), value);
}

/// Between fp32 and int32, or to the same type.
template <class To, class Vector>
HWY_INLINE VectorOf<To> convert_lanes(Vector values) {
  if constexpr (std::is_same_v<Vector, VectorOf<To>>) {
    return values;
  } else {
    return hn::ConvertTo(hn::ScalableTag<To>(), values);
  }
}

/// The address need not be valid.
HWY_INLINE void prefetch(const void* base, std::int64_t bytes_ahead) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + bytes_ahead;
  __builtin_prefetch(reinterpret_cast<const void*>(address), /*write=*/0, /*locality=*/2);
}

using simd::load_pair;

HWY_INLINE std::array<VectorOf<double>, 2> load_pair(const double* from) {
  return {load_vector(from), load_vector(from + lanes_of<double>)};
}

template <class Real>
struct RealArithmetic {
  using Word = Real;
  using Vector = VectorOf<Real>;
  static constexpr int per_word = 1;
  static constexpr int b_offset = 0;

  template <class T>
  HWY_INLINE static std::array<Vector, 2> read(const T* from) {
    return load_pair(from);
  }
  HWY_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return hn::MulAdd(a, b, sum);
  }
};

#if HWY_ARCH_X86 && QK_HAS_VECTORS

/// int8 as pairs of int16, because the instruction for pairs of bytes saturates.
struct Int8Arithmetic {
  using Word = std::int32_t;
  static constexpr int per_word = 2;
  static constexpr int b_offset = 0;

  HWY_INLINE static std::array<Ints, 2> read(const std::int8_t* from) {
    const hn::ScalableTag<std::int16_t> wide;
    const hn::Rebind<std::int8_t, decltype(wide)> narrow;
    return {hn::BitCast(IntTag(), hn::PromoteTo(wide, hn::LoadU(narrow, from))),
            hn::BitCast(IntTag(), hn::PromoteTo(wide, hn::LoadU(narrow, from + 2 * lanes)))};
  }
  HWY_INLINE static Ints multiply_add(Ints a, Ints b, Ints sum) {
    const hn::ScalableTag<std::int16_t> pairs;
    Ints unused_on_x86 = hn::Zero(IntTag());
    return hn::ReorderWidenMulAccumulate(IntTag(), hn::BitCast(pairs, a), hn::BitCast(pairs, b),
                                         sum, unused_on_x86);
  }
};

#else

/// fp32 holds any sum of 1,024 int8 products exactly, and sums move to int32 sooner than that.
using Int8Arithmetic = RealArithmetic<float>;

#endif

/// How many elements one `read` covers.
template <class Arithmetic>
inline constexpr int read_size = 2 * lanes_of<typename Arithmetic::Word> * Arithmetic::per_word;

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline matmul
HWY_AFTER_NAMESPACE();
