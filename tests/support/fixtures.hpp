// Running a test on every instance or device, and skipping what this build or machine lacks.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <ostream>
#include <string>
#include <vector>

#include "quantkernels/call.hpp"
#include "support/manifest.hpp"

namespace quantkernels {

std::ostream& operator<<(std::ostream& stream, Device device);
std::ostream& operator<<(std::ostream& stream, DType dtype);
std::ostream& operator<<(std::ostream& stream, Status status);

}  // namespace quantkernels

namespace quantkernels::test {

/// Ends the running test as skipped, from any depth of calls.
[[noreturn]] void skip(const std::string& reason);

/// Whether DTYPES enabled the type.
bool is_enabled(DType dtype);
/// fp32, and those of fp16 and bf16 that are enabled.
std::vector<DType> output_types();

void skip_unless_enabled(DType dtype);
void skip_unless_present(Device device);

/// Whether the device is the wave simulator, on which a test may take a smaller problem.
bool is_simulated(Device device);
/// Skips a test that would take the wave simulator more than a few seconds.
void skip_if_simulated(Device device);

/// Skips if the plan is refused as not built, and a configure option accounts for that. `types`
/// are those that need their word in DTYPES. Any other refusal is left to fail the test.
void skip_if_left_out(const Plan& plan, std::initializer_list<DType> types);

/// Whether this machine's CPU runs the instances of a target, such as "avx2".
bool cpu_runs(std::string_view target);

/// The device that runs an instance. Skips if this machine has none.
Device device_for(const Instance& instance);

/// Derive a suite from this, and name it in QK_TEST_EVERY_INSTANCE.
class InstanceTest : public testing::TestWithParam<Instance> {
 protected:
  void SetUp() override { device_for(instance()); }
  static const Instance& instance() { return GetParam(); }
  /// Pins the instance.
  static Context context() {
    return {.device = device_for(instance()), .instance = instance().name};
  }
};

/// Derive a suite from this, and name it in QK_TEST_EVERY_DEVICE.
class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override { skip_unless_present(device()); }
  static Device device() { return GetParam(); }
  static Context context() { return {.device = device()}; }
};

}  // namespace quantkernels::test

/// Each test's name ends in the instance's.
#define QK_TEST_EVERY_INSTANCE(Suite, operation)                                           \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                                    \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                        \
                           testing::ValuesIn(quantkernels::test::instances_of(operation)), \
                           testing::PrintToStringParamName())

/// Each test's name ends in "cpu" or "gpu".
#define QK_TEST_EVERY_DEVICE(Suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(                                                               \
      , Suite, testing::Values(quantkernels::Device::cpu(), quantkernels::Device::gpu()), \
      testing::PrintToStringParamName())
