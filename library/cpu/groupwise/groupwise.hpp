// Groupwise quantize and dequantize on the CPU, for any layout: the vector work on a segment.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cpu/groupwise/segments.hpp"
#include "cpu/quantize/rows.hpp"

HWY_BEFORE_NAMESPACE();
namespace quantkernels::cpu::groupwise {
inline namespace HWY_NAMESPACE {

static_assert(4 * lanes <= segment_slack);

/// The bits of up to `count` values, and then zeros.
HWY_INLINE Ints first_bits(const float* values, int count) {
  return hn::IfThenElseZero(hn::FirstN(IntTag(), std::min(count, lanes)), as_ints(load(values)));
}

HWY_INLINE MagnitudeBits largest_lane(Ints sizes) {
  return hn::GetLane(hn::MaxOfLanes(IntTag(), sizes));
}

inline MagnitudeBits finite_amax(const float* values, int count) {
  Ints largest = ints(0);
  for (int done = 0; done < count; done += lanes) {
    const Ints sizes = magnitudes(as_floats(first_bits(values + done, count - done)));
    largest =
        hn::Max(largest, hn::IfThenElseZero(hn::Lt(sizes, ints(detail::fp32_infinity)), sizes));
  }
  return largest_lane(largest);
}

inline void measure_groups(const float* values, int count, int block, bool is_asymmetric,
                           Extent* extents) {
  for (int first = 0; first < count; first += block, ++extents) {
    const int end = std::min(first + block, count);
    // As signed integers, the bits of a negative number are below 0.
    Ints above = ints(0);
    Ints below = ints(0);
    for (int done = first; done < end; done += lanes) {
      const Ints bits = first_bits(values + done, end - done);
      above = hn::Max(above, bits);
      below = hn::Max(below, hn::Xor(bits, ints(detail::fp32_sign)));
    }
    extents->cover(is_asymmetric ? Extent{largest_lane(above), largest_lane(below)}
                                 : Extent{largest_lane(hn::Max(above, below)), 0});
  }
}

/// A code is the least of three lines, one for each spacing of the format's values, and of 7.
HWY_INLINE Ints e2m1_codes(Floats values) {
  const Floats size = hn::Min(hn::Abs(values), floats(E2M1::largest));
  const auto rounded = [](Floats steps, float first_code)
                           HWY_ATTR { return hn::Add(steps, floats(0x1p23F + first_code)); };
  const Floats code = hn::Min(hn::Min(rounded(hn::Add(size, size), 0), rounded(size, 2)),
                              rounded(hn::Mul(size, floats(0.5F)), 4));
  return hn::OrAnd(as_ints(code), top_bits<28>(as_ints(values)), ints(8));
}

/// GroupCast::encode, in the low bits of each lane.
template <class Code>
HWY_INLINE Ints group_codes(Floats values, const GroupCast& cast) {
  const Floats products = hn::Mul(values, floats(cast.multiplier));
  if constexpr (std::is_same_v<Code, E4M3>) {
    return hn::IfThenElse(is_nan(products), ints(E4M3::nan_code),
                          Fp8Encoder<E4M3>::encode(products));
  } else {
    const Floats numbers = as_floats(hn::IfThenZeroElse(is_nan(products), as_ints(products)));
    if constexpr (std::is_same_v<Code, E2M1>) return e2m1_codes(numbers);
    const Floats clamped =
        hn::Min(hn::Max(numbers, floats(cast.lowest<Code>())), floats(cast.highest<Code>()));
    return hn::Add(as_ints(hn::Add(clamped, floats(0x1.8p23F))), ints(cast.zero_point));
  }
}

// Below, a vector may run on into the next group, which then writes its own results over those.

template <class Code>
void encode_groups(const float* values, int count, int block, const GroupCast* casts,
                   std::uint8_t* codes) {
  const TagOf<std::uint8_t> bytes;
  for (int first = 0; first < count; first += block) {
    const GroupCast cast = *casts++;
    for (int done = first; done < std::min(first + block, count); done += lanes) {
      const Ints wide = group_codes<Code>(load(values + done), cast);
      hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(TagOf<std::uint32_t>(), wide)), bytes,
                 codes + done);
    }
  }
}

inline void pack_nibbles(std::uint8_t* codes, int count) {
#if QK_HAS_VECTORS
  const hn::ScalableTag<std::uint16_t> pairs;
  const hn::Rebind<std::uint8_t, decltype(pairs)> bytes;
  for (int done = 0; done < count; done += 4 * lanes) {
    const auto both = hn::BitCast(pairs, hn::LoadU(hn::ScalableTag<std::uint8_t>(), codes + done));
    const auto nibbles = hn::And(both, hn::Set(pairs, 0x0F0F));
    hn::StoreU(hn::TruncateTo(bytes, hn::Or(nibbles, hn::ShiftRight<4>(nibbles))), bytes,
               codes + done / 2);
  }
#else
  for (int done = 0; done < count; done += 2) {
    codes[done / 2] = (codes[done] & 0xFU) | codes[done + 1] << 4U;
  }
#endif
}

template <class Code>
HWY_INLINE Floats code_values(const std::uint8_t* codes) {
  if constexpr (bits_of_type<Code> == 8) {
    return decode<Code>(codes);
  } else {
    const Ints nibbles = hn::PromoteTo(IntTag(), hn::LoadU(TagOf<std::uint8_t>(), codes));
    const Ints size = hn::And(nibbles, ints(7));
    const Ints sign = hn::And(nibbles, ints(8));
    if constexpr (std::is_same_v<Code, Int4>) return hn::ConvertTo(FloatTag(), hn::Sub(size, sign));
    // From code 2 up, the exponent and mantissa are fp32's, with another bias.
    const Ints normal = hn::Add(hn::ShiftLeft<22>(size), as_ints(floats(0.5F)));
    const Ints small = as_ints(hn::Mul(hn::ConvertTo(FloatTag(), size), floats(0.5F)));
    return as_floats(
        hn::Or(hn::IfThenElse(hn::Lt(size, ints(2)), small, normal), hn::ShiftLeft<28>(sign)));
  }
}

template <class Code>
void decode_groups(const std::uint8_t* codes, int count, int block, const GroupScale* scales,
                   float* to) {
  for (int first = 0; first < count; first += block) {
    const auto [zero_point, scale, tensor_scale] = *scales++;
    for (int done = first; done < std::min(first + block, count); done += lanes) {
      const Floats steps = hn::Sub(code_values<Code>(codes + done), floats(zero_point));
      const Floats values = hn::Mul(hn::Mul(steps, floats(scale)), floats(tensor_scale));
      store(as_floats(hn::IfThenElse(is_nan(values), ints(detail::fp32_nan), as_ints(values))),
            to + done);
    }
  }
}

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::groupwise
HWY_AFTER_NAMESPACE();

namespace quantkernels::cpu::groupwise {
inline namespace HWY_NAMESPACE {

template <class Config>
struct Quantize {
  using Problem = GroupwiseQuantizeProblem;
  using Code = typename Config::Output;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static void run(const Problem& problem, const Launch& launch) {
    run_segments(problem,
                 {.widen = quantize::widen_row<typename Config::Input>,
                  .finite_amax = finite_amax,
                  .tensor_scale_for = tensor_scale_for<Code>,
                  .measure = measure_groups,
                  .encode = encode_groups<Code>,
                  .pack = bits_of_type<Code> == 4 ? pack_nibbles : nullptr},
                 launch.threads);
  }
};

template <class Config>
struct Dequantize {
  using Problem = GroupwiseDequantizeProblem;

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    return problem.check_plain_layout();
  }
  static void run(const Problem& problem, const Launch& launch) {
    run_segments(problem,
                 {.decode = decode_groups<typename Config::Input>,
                  .narrow = quantize::narrow_row<typename Config::Output>},
                 launch.threads);
  }
};

}  // namespace HWY_NAMESPACE
}  // namespace quantkernels::cpu::groupwise
