// The int8 engine for AVX-512 VNNI. Its one instruction is written in assembly, so that the code
// around it is that of the avx512 target.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/matmul/panels.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline matmul {
inline namespace HWY_NAMESPACE {

/// int8 as it lies in memory, four to a word.
struct ByteQuads {
  using Word = std::int32_t;
  static constexpr int per_word = 4;
  static constexpr int b_offset = 0;

  HWY_INLINE static std::array<Ints, 2> read(const std::int8_t* from) {
    return {hn::BitCast(IntTag(), load_vector(from)),
            hn::BitCast(IntTag(), load_vector(from + per_word * lanes))};
  }
};

/// The instruction takes b as unsigned.
struct VnniArithmetic : ByteQuads {
  static constexpr int b_offset = 128;

  HWY_INLINE static Ints offset_b(Ints b) { return hn::Xor(b, ints(0x80808080)); }
  HWY_INLINE static Ints multiply_add(Ints a, Ints b, Ints sum) {
    auto raw = sum.raw;
    asm("vpdpbusd %[a], %[b], %[sum]" : [sum] "+v"(raw) : [a] "v"(a.raw), [b] "v"(b.raw));
    return Ints{raw};
  }
};

using VnniEngine = VectorEngine<VnniArithmetic>;

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline matmul
HWY_AFTER_NAMESPACE();
