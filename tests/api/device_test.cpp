// Describing the build and its devices, and their memory.
#include "quantkernels/device.hpp"

#include <array>
#include <utility>

#include "api/small_call.hpp"
#include "quantkernels/config.h"

namespace quantkernels::test {
namespace {

TEST(BuildInfo, AgreesWithTheConfigHeader) {
  const BuildInfo info = build_info();
  EXPECT_EQ(info.version, QK_VERSION);
  EXPECT_EQ(info.dtypes, QK_DTYPES);
  EXPECT_EQ(info.gpu_targets, QK_GPU_TARGETS);
  EXPECT_EQ(info.gpu_runtime, QK_GPU_RUNTIME);
  EXPECT_EQ(info.instance_filter, QK_INSTANCE_FILTER);
}

TEST(BestDevice, IsAGpuWheneverOneIsBuiltFor) {
  bool has_gpu = false;
  for (int index = 0; index < gpu_count(); ++index) {
    has_gpu = has_gpu || device_info(Device::gpu(index)).is_built;
  }
  EXPECT_EQ(best_device().kind == DeviceKind::gpu, has_gpu);
  EXPECT_TRUE(device_info(best_device()).is_built);
}

TEST(MissingGpu, IsRefusedWithTheReason) {
  for (const int index : {gpu_count(), -1}) {
    SmallCall call(AttentionSubject{});
    call.context.device = Device::gpu(index).to_c();
    const std::string asked = "GPU " + std::to_string(index);
    if (build_info().gpu_runtime.empty()) {
      call.expect_refused(Status::not_built, {asked, "GPU_TARGETS"});
    } else if (gpu_count() == 0) {
      call.expect_refused(Status::device_error, {asked, "driver"});
    } else {
      call.expect_refused(Status::invalid, {asked, "numbered 0 to"});
    }
  }
}

class Devices : public DeviceTest {};

TEST_P(Devices, DescribeThemselves) {
  const DeviceInfo info = device_info(device());
  EXPECT_FALSE(info.name.empty());
  EXPECT_FALSE(info.target.empty());
  EXPECT_GT(info.compute_units, 0);
  EXPECT_TRUE(info.is_built);
}

TEST_P(Devices, NameTheFormatsThatTheyMultiply) {
  using enum DType;
  const DeviceInfo info = device_info(device());
  std::pair want{none, none};
  if (info.target == "gfx942") want = {e4m3fnuz, e5m2fnuz};
  for (const char* prefix : {"sm_89", "sm_90", "sm_1", "gfx950", "gfx12"}) {
    if (info.target.starts_with(prefix)) want = {e4m3, e5m2};
  }
  EXPECT_EQ(std::pair(info.native_fp8, info.native_bf8), want);
}

TEST_P(Devices, CopyInWithinAndOut) {
  const std::array sent{3, 1, 4, 1, 5};
  std::array<int, 5> received{};
  const Buffer first(device(), sizeof(sent));
  const Buffer second(device(), sizeof(sent));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first.data()) % 256, 0U);
  copy(first.data(), sent.data(), sizeof(sent), context());
  copy(second.data(), first.data(), sizeof(sent), context());
  copy(received.data(), second.data(), sizeof(sent), context());
  EXPECT_EQ(received, sent);
}

TEST_P(Devices, TakeEmptyBuffersAndCopies) {
  const Buffer empty(device(), 0);
  EXPECT_EQ(empty.data(), nullptr);
  EXPECT_EQ(empty.size(), 0U);
  EXPECT_NO_THROW(copy(nullptr, nullptr, 0, context()));
  EXPECT_THROW(copy(nullptr, &empty, 1, context()), Error);
}

TEST_P(Devices, MoveABuffersOwnership) {
  Buffer first(device(), 100);
  void* const memory = first.data();
  const Buffer second = std::exchange(first, {});
  EXPECT_EQ(second.data(), memory);
  EXPECT_EQ(second.size(), 100U);
  EXPECT_EQ(first.size(), 0U);
}

TEST_P(Devices, ReportAnImpossibleAllocationAndCarryOn) {
  void* memory = nullptr;
  expect_failure(qk_allocate(device().to_c(), SIZE_MAX, &memory), Status::device_error,
                 {"allocate", "memory"});
  EXPECT_EQ(memory, nullptr);
  EXPECT_NE(Buffer(device(), 16).data(), nullptr);
  EXPECT_NO_THROW(synchronize(context()));
}

QK_TEST_EVERY_DEVICE(Devices);

}  // namespace
}  // namespace quantkernels::test
