#include "support/device_tensor.hpp"

#include <gtest/gtest-spi.h>

#include <cmath>

#include "quantkernels/device.hpp"
#include "reference/random.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {
namespace {

class GuardedTensor : public DeviceTest {};

TEST_P(GuardedTensor, KeepsItsContentsInAnyLayout) {
  const HostTensor contents = reference::random_tensor(DType::bf16, {3, 4, 5}, 1);
  for (const Layout& layout :
       {Layout{}, Layout{{1, 50, 3}, 7}, Layout{{1 << 22, 5, 1}}, Layout{.is_tight = true}}) {
    EXPECT_TRUE(DeviceTensor(device(), contents, layout).read() == contents);
  }
}

TEST_P(GuardedTensor, StartsAsNanWhenItIsAnOutput) {
  for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16, DType::e4m3}) {
    EXPECT_TRUE(std::isnan(DeviceTensor(device(), dtype, {1}).read().get(0))) << dtype;
  }
}

TEST_P(GuardedTensor, NoticesAWriteBeforeBetweenOrAfterItsElements) {
  for (const int index : {-1, 3, 7}) {
    const DeviceTensor tensor(device(), DType::fp32, {2, 3}, {{4, 1}});
    const float stray = 1;
    copy(static_cast<float*>(tensor.view().data()) + index, &stray, sizeof(stray), context());
    EXPECT_FALSE(tensor.is_unchanged());
    EXPECT_NONFATAL_FAILURE(tensor.read(), "outside");
  }
}

QK_TEST_EVERY_DEVICE(GuardedTensor);

}  // namespace
}  // namespace quantkernels::test
