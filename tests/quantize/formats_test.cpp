// The scalar definitions, against references that share no code with them.
#include "quantkernels/formats.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "quantize/harness.hpp"
#include "reference/defined_activation.hpp"
#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

using reference::Cast;
using reference::code_value;

static_assert(name_of<E4M3Fnuz> == "e4m3fnuz" && name_of<HiF8> == "hif8" &&
              name_of<std::int8_t> == "int8");
static_assert(largest_value(DType::e4m3) == 448 && largest_value(DType::e4m3fnuz) == 240);
static_assert(largest_value(DType::e5m2) == 57344 && largest_value(DType::e5m2fnuz) == 57344);

/// Every sign, exponent and leading mantissa, with low bits at and around the ties.
template <class Scalar>
void expect_casts(const Cast& want, const Scalar& cast) {
  reference::Random random(1);
  for (std::uint32_t high = 0; high < 0x10000; ++high) {
    const auto any = static_cast<std::uint32_t>(random.bits() % 0x10000);
    for (const std::uint32_t low : {0U, 1U, 0xFFFFU, any}) {
      const auto value = std::bit_cast<float>(high << 16U | low);
      ASSERT_EQ(std::bit_cast<std::uint8_t>(cast(value)), want(value)) << std::hexfloat << value;
    }
  }
}

template <class Format>
class ScalarFormat : public testing::Test {};
using Formats = testing::Types<E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, HiF8, std::int8_t>;
TYPED_TEST_SUITE(ScalarFormat, Formats);

TYPED_TEST(ScalarFormat, EveryCodeHasItsValue) {
  for (int code = 0; code < 256; ++code) {
    const auto got = static_cast<float>(std::bit_cast<TypeParam>(static_cast<std::uint8_t>(code)));
    const auto want = static_cast<float>(code_value(dtype_of<TypeParam>, code));
    EXPECT_TRUE(std::isnan(want) ? std::isnan(got)
                                 : got == want && std::signbit(got) == std::signbit(want))
        << "code " << code << " gives " << got << ", not " << want;
  }
}

TYPED_TEST(ScalarFormat, CastsToTheNearestValue) {
  expect_casts(Cast(dtype_of<TypeParam>), round_to<TypeParam>);
}

// The references round their 16-bit results with these casts, and decode them on their own.
template <class Format>
class HalfFormat : public testing::Test {
 protected:
  static double value_of(std::uint16_t code) {
    HostTensor tensor(dtype_of<Format>, {1});
    std::memcpy(tensor.bytes().data(), &code, sizeof(code));
    return tensor.get(0);
  }
};
using HalfFormats = testing::Types<Fp16, Bf16>;
TYPED_TEST_SUITE(HalfFormat, HalfFormats);

TYPED_TEST(HalfFormat, RoundsTiesToEvenAndOverflowsToInfinity) {
  const auto code_of = [](float value) -> int { return TypeParam::from(value).bits; };
  double step = 0;
  for (int code = 0; std::isfinite(this->value_of(code)); ++code) {
    const double value = this->value_of(code);
    if (const double next = this->value_of(code + 1); std::isfinite(next)) step = next - value;
    for (const int sign : {0, 0x8000}) {
      const auto tie = static_cast<float>(sign == 0 ? value + step / 2 : -value - step / 2);
      ASSERT_EQ(code_of(static_cast<float>(sign == 0 ? value : -value)), sign + code);
      ASSERT_EQ(code_of(std::nextafter(tie, 0.0F)), sign + code);
      ASSERT_EQ(code_of(tie), sign + code + code % 2);
      ASSERT_EQ(code_of(std::nextafter(tie, 2 * tie)), sign + code + 1);
    }
  }
  EXPECT_EQ(this->value_of(code_of(std::numeric_limits<float>::max())), INFINITY);
  EXPECT_TRUE(std::isnan(this->value_of(code_of(std::numeric_limits<float>::signaling_NaN()))));
}

TEST(HiFloat8, HybridRounding) { expect_casts(Cast(DType::hif8, true), HiF8::from_hybrid); }

TEST(HiFloat8, HybridRoundingMovesExactValues) {
  EXPECT_EQ(static_cast<float>(HiF8::from_hybrid(16)), 20);
  EXPECT_EQ(static_cast<float>(HiF8::from_hybrid(15)), 15);
}

TEST(Activations, StayWithinTheirBoundOfFloat64) {
  reference::Random random(2);
  std::vector<float> values{0, 1e30F, -1e30F, 3e38F, -3e38F};
  for (int index = 0; index < 100000; ++index) {
    const double size =
        index % 2 == 0 ? 12 * random.fraction() : std::exp2(40 * random.fraction() - 30);
    values.push_back(static_cast<float>(random.coin() ? size : -size));
  }
  const HostTensor gate = reference::tensor_of(DType::fp32, {std::ssize(values)}, values);
  for (const Activation activation : {Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
    const std::vector<float> got = floats_of(defined_activation(activation, gate, {}));
    const std::vector<float> want = floats_of(activated(activation, gate, {}));
    for (std::size_t index = 0; index < values.size(); ++index) {
      const double error = std::abs(double{got[index]} - want[index]);
      ASSERT_LE(error, 5e-7 * std::min(std::abs(values[index]), 1 + std::abs(want[index])))
          << to_string(activation) << " of " << values[index];
      if (values[index] < -5) continue;
      ASSERT_LE(error, 1e-3 * std::abs(want[index]))
          << to_string(activation) << " of " << values[index];
    }
  }
}

}  // namespace
}  // namespace quantkernels::test
