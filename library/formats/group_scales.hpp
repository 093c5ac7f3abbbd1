// How a quantisation group gets its scale and zero point, and an element its code, on every back
// end: the recipes of int4, MX and NVFP4.
#pragma once

#include <cstdint>
#include <type_traits>

#include "formats/scales.hpp"
#include "formats/traits.hpp"

namespace quantkernels::inline formats {

template <class Code>
inline constexpr bool is_integer_code = traits_of<Code>.kind == FormatKind::integer;
template <class Code>
inline constexpr float largest_of = largest_value(dtype_of<Code>);

QK_HOST_DEVICE inline bool is_nan_value(float value) { return value != value; }

/// How far a group's values reach on each side of 0. A NaN lies beyond infinity, on either side.
struct Extent {
  MagnitudeBits above = 0;
  MagnitudeBits below = 0;

  QK_HOST_DEVICE MagnitudeBits amax() const { return above > below ? above : below; }

  QK_HOST_DEVICE void cover(const Extent& other) {
    above = other.above > above ? other.above : above;
    below = other.below > below ? other.below : below;
  }
  QK_HOST_DEVICE void cover(float value) {
    const MagnitudeBits size = magnitude_of(value);
    cover(bits_of(value) == size ? Extent{size, 0} : Extent{0, size});
  }
};

/// Scales whose type is chosen at run time.
struct TypedScales {
  void* data = nullptr;
  DType type = DType::none;

  /// 1 for an operand without scales.
  QK_HOST_DEVICE float load(std::int64_t index) const {
    switch (type) {
      case DType::fp32: return at<float>(index);
      case DType::fp16: return static_cast<float>(at<Fp16>(index));
      case DType::bf16: return static_cast<float>(at<Bf16>(index));
      case DType::e4m3: return static_cast<float>(at<E4M3>(index));
      case DType::e8m0: return static_cast<float>(at<E8M0>(index));
      default: return 1;
    }
  }

  QK_HOST_DEVICE void store(std::int64_t index, std::uint32_t code) const {
    if (type == DType::fp32) {
      at<std::uint32_t>(index) = code;
    } else if (type == DType::fp16 || type == DType::bf16) {
      at<std::uint16_t>(index) = static_cast<std::uint16_t>(code);
    } else {
      at<std::uint8_t>(index) = static_cast<std::uint8_t>(code);
    }
  }

 private:
  template <class T>
  QK_HOST_DEVICE T& at(std::int64_t index) const {
    return static_cast<T*>(data)[index];
  }
};

/// Rounds a scale to its type, short of 0 and of infinity. A type is a set of constants here, so
/// that one short sequence of instructions serves them all.
class ScaleRounder {
 public:
  struct Rounded {
    float value;
    std::uint32_t code;
  };

  ScaleRounder() = default;
  /// To nearest even, but e8m0 rounds up or down.
  ScaleRounder(DType type, bool rounds_down) {
    if (type == DType::fp16) to_nearest(10, 15, 65504.0F, 0x7FFF);
    if (type == DType::bf16) to_nearest(7, 127, 0x1.fep127F, 0x7FFF);
    if (type == DType::e4m3) to_nearest(3, 7, E4M3::largest, E4M3::nan_code);
    if (type != DType::e8m0) return;
    dropped_bits_ = 23;
    increment_ = rounds_down ? 0 : 0x7FFFFF;
    least_ = subnormal_end_ = 0x1p-127F;
    largest_ = 0x1p127F;
    nan_code_ = E8M0::nan_code;
  }

  /// The scale's sign is dropped.
  QK_HOST_DEVICE Rounded operator()(float scale) const {
    const float size = __builtin_fminf(__builtin_fabsf(scale), largest_);
    const std::uint32_t raised =
        bits_of(size) + increment_ + (bits_of(size) >> dropped_bits_ & odd_);
    const float normal = float_of(raised >> dropped_bits_ << dropped_bits_);
    const float subnormal = size + subnormal_anchor_ - subnormal_anchor_;
    const float value = __builtin_fmaxf(size <= subnormal_end_ ? subnormal : normal, least_);
    if (is_nan_value(scale)) return {float_of(detail::fp32_nan), nan_code_};
    return {value, bits_of(value * rebias_) >> dropped_bits_};
  }

 private:
  void to_nearest(int mantissa_bits, int bias, float largest, std::uint32_t nan_code) {
    const auto two_to = [](int exponent) { return float_of((127U + exponent) << 23U); };
    dropped_bits_ = 23 - mantissa_bits;
    increment_ = (1U << (dropped_bits_ - 1)) - 1;
    odd_ = 1;
    largest_ = largest;
    nan_code_ = nan_code;
    if (bias == 127) return;  // The inverse of a subnormal would overflow.
    least_ = two_to(1 - bias - mantissa_bits);
    subnormal_end_ = two_to(1 - bias);
    subnormal_anchor_ = least_ * 0x1p23F;
    rebias_ = two_to(bias - 127);
  }

  // These are fp32's.
  std::uint32_t dropped_bits_ = 0;
  std::uint32_t increment_ = 0;
  std::uint32_t odd_ = 0;  // 1 if ties go to the even code
  float least_ = 0x1p-126F;
  float largest_ = 0x1.fffffep127F;
  float subnormal_end_ = 0;
  float subnormal_anchor_ = 0;  // The number whose ulp is the type's least subnormal
  float rebias_ = 1;            // Moves a value's fields to those of the type
  std::uint32_t nan_code_ = detail::fp32_nan;
};

/// What a group's scale is before it is rounded. It is NaN unless the group is finite.
struct GroupRule {
  /// What the group is scaled to: the format's largest value, its whole range if `is_asymmetric`,
  /// or under OCP's rule its largest power of two.
  float target = 1;
  bool is_asymmetric = false;

  QK_HOST_DEVICE float symmetric_scale(const Extent& extent, float tensor_scale) const {
    return nan_unless_finite(extent, float_of(extent.amax()) / (target * tensor_scale));
  }

  QK_HOST_DEVICE float asymmetric_scale(const Extent& extent, float tensor_scale) const {
    // Halving is exact where the range could overflow.
    const float factor = float_of(extent.amax()) < 0x1p126F ? 1.0F : 0.5F;
    const float range = float_of(extent.above) * factor + float_of(extent.below) * factor;
    return nan_unless_finite(extent, range / (target * tensor_scale * factor));
  }

  /// The code of 0, which puts the group's lowest value at the format's. 0 if the scale is NaN.
  QK_HOST_DEVICE int zero_point_for(const Extent& extent, float scale) const {
    const float steps = float_of(extent.below) / scale;
    if (is_nan_value(steps)) return 0;
    const auto above_lowest = static_cast<int>(detail::round_to_integer(steps, 0, target) & 0xFFU);
    return above_lowest - (static_cast<int>(target) + 1) / 2;
  }

 private:
  QK_HOST_DEVICE static float nan_unless_finite(const Extent& extent, float scale) {
    return extent.amax() < detail::fp32_infinity ? scale : float_of(detail::fp32_nan);
  }
};

/// Takes the largest group's scale to e4m3's largest value. Its product with e4m3's least value is
/// still a normal number.
template <class Code>
QK_HOST_DEVICE float tensor_scale_for(MagnitudeBits finite_amax) {
  if (finite_amax == 0) return 1;
  const float scale = float_of(finite_amax) / (largest_of<Code> * E4M3::largest);
  return scale > 0x1p-117F ? scale : 0x1p-117F;
}

/// Turns the values of one group into codes.
struct GroupCast {
  float multiplier;  ///< Finite or NaN, so that 0 stays 0 under any scale
  int zero_point;

  QK_HOST_DEVICE static GroupCast for_scale(float scale, int zero_point) {
    const float inverse = 1.0F / scale;
    const bool is_infinite = __builtin_fabsf(inverse) == float_of(detail::fp32_infinity);
    return {float_of(bits_of(inverse) - (is_infinite ? 1 : 0)), zero_point};
  }

  /// The limits of an integer's code before its zero point is added.
  template <class Code>
  QK_HOST_DEVICE float lowest() const {
    return -largest_of<Code> - 1 - static_cast<float>(zero_point);
  }
  template <class Code>
  QK_HOST_DEVICE float highest() const {
    return largest_of<Code> - static_cast<float>(zero_point);
  }

  /// A format that has no NaN takes it as 0.
  template <class Code>
  QK_HOST_DEVICE std::uint32_t encode(float value) const {
    const float product = value * multiplier;
    if constexpr (is_integer_code<Code>) {
      const std::uint32_t steps = detail::round_to_integer(is_nan_value(product) ? 0 : product,
                                                           lowest<Code>(), highest<Code>());
      return (steps + zero_point) % (1U << bits_of_type<Code>);
    } else {
      return Code::from(product).bits;
    }
  }
};

/// Turns the codes of one group into values.
struct GroupScale {
  float zero_point;
  float scale;
  float tensor_scale;

  QK_HOST_DEVICE float decode(float code) const {
    return (code - zero_point) * scale * tensor_scale;
  }
};

}  // namespace quantkernels::inline formats
