// The trials' rotation has its promised properties, and their comparison notices a fault.
#include <cmath>
#include <numeric>

#include "support/trials.hpp"

namespace quantkernels::test {
namespace {

using reference::Row;

TEST(HadamardReference, KeepsProductsAndSpreadsBothSpikesAndOffsets) {
  Row spike(128);
  spike[77] = 128;
  const Row offset(128, 1.0);
  const Row spread_spike = reference::hadamard_rotated(spike);
  const Row spread_offset = reference::hadamard_rotated(offset);
  EXPECT_NEAR(
      std::inner_product(spread_spike.begin(), spread_spike.end(), spread_offset.begin(), 0.0), 128,
      1e-9);
  EXPECT_NEAR(reference::largest_size(spread_spike), std::sqrt(128), 1e-9);
  EXPECT_NEAR(reference::largest_size(spread_offset), std::sqrt(2), 1e-9);
}

TEST(RoundingCheck, TakesTheNearestValueAndNoOther) {
  for (const auto& [type, step] : {std::pair{DType::fp32, 0x1p-23F},
                                   {DType::fp16, 0x1p-10F},
                                   {DType::bf16, 0x1p-7F},
                                   {DType::e4m3, 0x1p-3F}}) {
    for (const float got : {1.0F, 1 + step, 1 + 2 * step, INFINITY, -INFINITY, NAN}) {
      HostTensor values(type, {1});
      values.set(0, got);
      reference::RoundingCheck check;
      check.require_row("out", values, 0, {1 + 0.6 * step}, 0);
      EXPECT_EQ(check.result().passes(), got == 1 + step) << got << " in " << type;
    }
  }
}

}  // namespace
}  // namespace quantkernels::test
