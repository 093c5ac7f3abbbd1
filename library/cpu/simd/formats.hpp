// Vectors of fp32 to and from every 8-bit format, bit for bit as formats.hpp defines.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/simd/convert.hpp"
#include "formats/hif8_table.hpp"
#include "quantkernels/formats.hpp"

namespace quantkernels::cpu::inline simd {

template <class Format>
inline constexpr auto hif8_table = hif8::Table<Format>::build();

}  // namespace quantkernels::cpu::inline simd

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::inline simd {
inline namespace HWY_NAMESPACE {

using IntTag = TagOf<std::int32_t>;
using Ints = hn::Vec<IntTag>;

HWY_INLINE Ints ints(std::uint32_t bits) {
  return hn::Set(IntTag(), static_cast<std::int32_t>(bits));
}
HWY_INLINE Ints as_ints(Floats values) { return hn::BitCast(IntTag(), values); }
HWY_INLINE Floats as_floats(Ints bits) { return hn::BitCast(FloatTag(), bits); }
HWY_INLINE Floats floats(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Ints magnitudes(Floats values) {
  return hn::And(as_ints(values), ints(~detail::fp32_sign));
}
HWY_INLINE auto is_nan(Floats values) {
  return hn::Gt(magnitudes(values), ints(detail::fp32_infinity));
}

template <int places>
HWY_INLINE Ints top_bits(Ints bits) {
  return hn::BitCast(IntTag(), hn::ShiftRight<places>(hn::BitCast(TagOf<std::uint32_t>(), bits)));
}

// Each encoder gives one code in the low byte of each lane. What NaN gives is left to the caller.

template <class Format>
struct Fp8Encoder {
  static constexpr std::uint32_t nan_code = Format::nan_code;

  /// Adding a number 2^dropped times the binade makes the adder round at the format's last place.
  HWY_INLINE static Ints encode(Floats values) {
    constexpr int dropped = 23 - Format::mantissa_bits;
    constexpr std::uint32_t smallest_normal = (128U - Format::bias) << 23U;
    const Ints size = hn::Min(magnitudes(values), as_ints(floats(Format::largest)));
    const Ints binade = hn::Max(hn::And(size, ints(detail::fp32_infinity)), ints(smallest_normal));
    // The anchor's low byte cancels the difference between the two exponent biases.
    const Ints anchor =
        hn::Add(binade, ints(dropped << 23U | (-(smallest_normal >> dropped) & 0xFFU)));
    const Ints steps = as_ints(hn::Add(as_floats(size), as_floats(anchor)));
    const Ints code = hn::Add(steps, hn::ShiftRight<dropped>(binade));
    Ints sign = hn::ShiftRight<24>(as_ints(values));
    // Adding 0x7F carries into the sign's place unless the code is 0.
    if constexpr (Format::is_fnuz) sign = hn::And(sign, hn::Add(code, ints(0x7F)));
    return hn::OrAnd(code, sign, ints(0x80));
  }
};

struct Int8Encoder {
  static constexpr std::uint32_t nan_code = 0;

  HWY_INLINE static Ints encode(Floats values) {
    const Floats clamped = hn::Min(hn::Max(values, floats(-128.0F)), floats(127.0F));
    return as_ints(hn::Add(clamped, floats(0x1.8p23F)));
  }
};

template <class Format, bool is_hybrid>
struct HiF8Encoder {
  static constexpr std::uint32_t nan_code = HiF8::nan_code;

  HWY_INLINE static Ints encode(Floats values) {
    const Ints bits = as_ints(values);
    const Ints words =
        hn::GatherIndex(IntTag(), reinterpret_cast<const std::int32_t*>(hif8_table<Format>.words),
                        top_bits<hif8::index_shift>(bits));
    if constexpr (!is_hybrid) return top_bits<24>(words);
    const TagOf<std::uint32_t> tag;
    const auto fraction = hn::Shl(hn::BitCast(tag, hn::Xor(bits, ints(hif8::hidden_bit))),
                                  hn::BitCast(tag, hn::And(words, ints(0xFF))));
    const auto threshold = hn::ShiftLeft<hif8::threshold_shift>(hn::BitCast(tag, bits));
    const auto stays_below = hn::RebindMask(IntTag(), hn::Lt(fraction, threshold));
    return hn::IfThenElse(stays_below, top_bits<8>(words), top_bits<16>(words));
  }
};

template <class Format>
HWY_INLINE Floats decode(const std::uint8_t* codes) {
  if constexpr (std::is_same_v<Format, E4M3>) {
    return load(reinterpret_cast<const E4M3*>(codes));
  } else if constexpr (std::is_same_v<Format, std::int8_t>) {
    const auto bytes = hn::LoadU(TagOf<std::int8_t>(), reinterpret_cast<const std::int8_t*>(codes));
    return hn::ConvertTo(FloatTag(), hn::PromoteTo(IntTag(), bytes));
  } else {
    static const std::array<float, 256> values = [] {
      std::array<float, 256> table{};
      for (int code = 0; code < 256; ++code) {
        table[code] = static_cast<float>(Format{static_cast<std::uint8_t>(code)});
      }
      return table;
    }();
    return hn::GatherIndex(FloatTag(), values.data(),
                           hn::PromoteTo(IntTag(), hn::LoadU(TagOf<std::uint8_t>(), codes)));
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::inline simd
HWY_AFTER_NAMESPACE();
