// Exact conversions of 4-bit and 8-bit weights, less their zero points, to pairs of Fp16 or Bf16.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/arch/widen.hpp"

namespace quantkernels::gpu::inline arch {

/// For sums that need no rounding.
template <class T>
QK_DEVICE std::uint32_t add_pairs(std::uint32_t x, std::uint32_t y) {
#if defined(QK_HIP)
  if constexpr (std::is_same_v<T, Fp16>) {
    using Halves = _Float16 __attribute__((ext_vector_type(2)));
    return detail::bit_cast<std::uint32_t>(detail::bit_cast<Halves>(x) +
                                           detail::bit_cast<Halves>(y));
  } else {
    float left[2];
    float right[2];
    unpack<T>(x, left);
    unpack<T>(y, right);
    return pack_exactly<T>(left[0] + right[0], left[1] + right[1]);
  }
#else
  if constexpr (std::is_same_v<T, Fp16>) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  } else {  // Before sm_90, bf16 has no addition.
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(0x3F803F80U), "r"(y));
  }
  return x;
#endif
}

/// (word & mask) ^ flip, in one instruction. With two constants nvcc would use two.
QK_DEVICE std::uint32_t mask_and_flip(std::uint32_t word, std::uint32_t mask, std::uint32_t flip) {
#if defined(QK_HIP)
  return (word & mask) ^ flip;
#else
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(word) : "r"(mask), "r"(flip));
  return word;
#endif
}

/// `four(word, quad)` widens the first or the second four codes of a word, in their order. Integers
/// are made from `offset_for` their zero point, which can be worked out once for many lanes.
template <class From, class To>
class WeightWidener;

/// A code is placed in the low bits of a number whose ulp is 1, which is then subtracted.
template <class To>
class WeightWidener<Int4, To> {
  static constexpr bool is_bf16 = std::is_same_v<To, Bf16>;

 public:
  QK_DEVICE static std::uint32_t offset_for(float zero_point) {
    // bf16 skips the odd numbers past 256, so a positive zero point takes the mirrored form.
    const float offset = (!is_bf16 ? -1032.0F : zero_point > 0 ? 135.0F : -136.0F) - zero_point;
    return pack_exactly<To>(offset, offset);
  }

  /// These anchors give 1032 + code, 136 + code and -135 + code.
  QK_DEVICE explicit WeightWidener(std::uint32_t offset)
      : offset_(offset),
        anchor_(!is_bf16                                ? 0x64086408U
                : static_cast<std::int32_t>(offset) < 0 ? 0x43084308U
                                                        : 0xC307C307U) {}

  QK_DEVICE Words<2> four(std::uint32_t word, int quad) const {
    const std::uint32_t codes = pick_bytes(word, word >> 4U, quad == 0 ? 0x5410 : 0x7632);
    return {{pair(codes), pair(codes >> 8U)}};
  }

  /// Of the low nibble of each half.
  QK_DEVICE std::uint32_t pair(std::uint32_t codes) const {
    return add_pairs<To>(mask_and_flip(codes, 0x000F000FU, anchor_), offset_);
  }

 private:
  std::uint32_t offset_;
  std::uint32_t anchor_;
};

/// Likewise. bf16 has no room for a byte, so it goes by way of fp32.
template <class To>
class WeightWidener<std::int8_t, To> {
  static constexpr bool is_bf16 = std::is_same_v<To, Bf16>;

 public:
  QK_DEVICE static std::uint32_t offset_for(float zero_point) {
    const float offset = (is_bf16 ? -0x1p23F : -1024.0F) - 128 - zero_point;
    return is_bf16 ? detail::bit_cast<std::uint32_t>(offset) : pack_exactly<To>(offset, offset);
  }

  QK_DEVICE explicit WeightWidener(std::uint32_t offset) : offset_(offset) {}

  QK_DEVICE Words<2> four(std::uint32_t word, int /*quad*/) const {
    return {{pair(word ^ 0x80808080U, 0), pair(word ^ 0x80808080U, 2)}};
  }

 private:
  QK_DEVICE std::uint32_t pair(std::uint32_t bytes, std::uint32_t first) const {
    if constexpr (is_bf16) {
      const auto value = [&](std::uint32_t byte) {
        return detail::bit_cast<float>(pick_bytes(bytes, 0x4B000000U, 0x7440 + byte)) +
               detail::bit_cast<float>(offset_);
      };
      return pack_exactly<To>(value(first), value(first + 1));
    } else {
      return add_pairs<To>(pick_bytes(bytes, 0x64646464U, 0x4140 + 0x0101 * first), offset_);
    }
  }

  std::uint32_t offset_;
};

template <class To>
class WeightWidener<E4M3, To> {
 public:
  QK_DEVICE explicit WeightWidener(std::uint32_t /*offset*/) {}

  QK_DEVICE Words<2> four(std::uint32_t word, int /*quad*/) const {
    return {{widen_pair<E4M3, To, false>(word), widen_pair<E4M3, To, true>(word)}};
  }
};

#if defined(__gfx950__)

template <class To>
class WeightWidener<E2M1, To> {
 public:
  QK_DEVICE explicit WeightWidener(std::uint32_t /*offset*/) {}

  QK_DEVICE Words<2> four(std::uint32_t word, int quad) const {
    if (quad == 0) return {{pair<0>(word), pair<1>(word)}};
    return {{pair<2>(word), pair<3>(word)}};
  }

 private:
  template <int byte>
  QK_DEVICE static std::uint32_t pair(std::uint32_t word) {
    using detail::bit_cast;
    if constexpr (std::is_same_v<To, Bf16>) {
      return bit_cast<std::uint32_t>(__builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(word, 1.0F, byte));
    } else {
      return bit_cast<std::uint32_t>(__builtin_amdgcn_cvt_scalef32_pk_f16_fp4(word, 1.0F, byte));
    }
  }
};

#else

/// A byte permutation looks up four magnitudes at once, in a table of eight bytes.
template <class To>
class WeightWidener<E2M1, To> {
 public:
  QK_DEVICE explicit WeightWidener(std::uint32_t /*offset*/) {}

  QK_DEVICE Words<2> four(std::uint32_t word, int quad) const {
    const std::uint32_t on_top = pick_bytes(word << 4U, word, quad == 0 ? 0x5140 : 0x7362);
#if defined(QK_HIP)
    const auto look_up = [&](std::uint32_t first, std::uint32_t last) {
      return __builtin_amdgcn_perm(last, first, on_top >> 4U & 0x07070707U);
    };
#else
    // `__byte_perm` would mask the selector again for each table.
    const auto look_up = [&](std::uint32_t first, std::uint32_t last) {
      asm("prmt.b32 %0, %0, %1, %2;"
          : "+r"(first)
          : "r"(last), "r"((word & 0x77777777U) >> 16 * quad));
      return first;
    };
#endif
    constexpr bool is_bf16 = std::is_same_v<To, Bf16>;
    const std::uint32_t low = is_bf16 ? look_up(0xC0800000U, 0xC0804000U) : 0;
    const std::uint32_t sizes =
        is_bf16 ? look_up(0x3F3F3F00U, 0x40404040U) : look_up(0x3E3C3800U, 0x46444240U);
    const std::uint32_t high = mask_and_flip(on_top, 0x80808080U, sizes);
    return {{pick_bytes(low, high, 0x5140), pick_bytes(low, high, 0x7362)}};
  }
};

#endif

}  // namespace quantkernels::gpu::inline arch
