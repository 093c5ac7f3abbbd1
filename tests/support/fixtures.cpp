#include "support/fixtures.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "quantkernels/config.h"
#include "quantkernels/device.hpp"

namespace quantkernels {

std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << (device.kind == DeviceKind::gpu ? "gpu" : "cpu");
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

std::ostream& operator<<(std::ostream& stream, Status status) {
  constexpr std::array names{
      "ok", "invalid", "unsupported", "not_built", "workspace_too_small", "device_error"};
  return stream << names.at(static_cast<std::size_t>(status));
}

}  // namespace quantkernels

namespace quantkernels::test {
namespace {

bool lists(const std::string& list, std::string_view word) {
  return (";" + list + ";").find(";" + std::string(word) + ";") != std::string::npos;
}

/// For the operations that QK_TEST_SAMPLE lists, a kernel's instances for one target share out the
/// tests, so that the time does not grow with their number. Each still runs a whole tile.
void skip_unless_sampled(const Instance& instance) {
  const char* sampled = std::getenv("QK_TEST_SAMPLE");
  if (sampled == nullptr || !lists(sampled, instance.operation)) return;
  std::string_view test = testing::UnitTest::GetInstance()->current_test_info()->name();
  test = test.substr(0, test.find('/'));
  if (test == "OneWholeTile") return;
  std::vector<Instance> peers = instances_of(instance.operation);
  std::erase_if(peers, [&](const Instance& other) {
    return other.kernel != instance.kernel || other.target != instance.target;
  });
  if (peers[std::hash<std::string_view>{}(test) % peers.size()].name != instance.name) {
    skip("QK_TEST_SAMPLE gives this test to another instance of the kernel");
  }
}

}  // namespace

void skip(const std::string& reason) {
  [&] { GTEST_SKIP() << reason; }();
  // GoogleTest takes this exception to mean that the outcome is already recorded.
  throw testing::AssertionException({testing::TestPartResult::kSkip, nullptr, 0, reason.c_str()});
}

bool is_enabled(DType dtype) {
  const std::string_view flag = detail::format_of(dtype).flag;
  return dtype != DType::none && (flag.empty() || lists(QK_DTYPES, flag));
}

std::vector<DType> output_types() {
  std::vector<DType> types{DType::fp32};
  for (const DType type : {DType::fp16, DType::bf16}) {
    if (is_enabled(type)) types.push_back(type);
  }
  return types;
}

void skip_unless_enabled(DType dtype) {
  if (!is_enabled(dtype)) skip(std::string(to_string(dtype)) + " is not in DTYPES");
}

void skip_unless_present(Device device) {
  if (device.kind == DeviceKind::cpu) return;
  if (build_info().gpu_targets.empty()) skip("GPU_TARGETS is none");
  if (device.index >= gpu_count()) skip("this machine has no GPU");
  const std::string target(device_info(device).target);
  if (!lists(QK_GPU_TARGETS, target)) skip("this machine's " + target + " is not in GPU_TARGETS");
}

bool is_simulated(Device device) { return device_info(device).name.starts_with("Simulated"); }

void skip_if_simulated(Device device) {
  if (is_simulated(device)) skip("the problem is too large for the wave simulator");
}

void skip_if_left_out(const Plan& plan, std::initializer_list<DType> types) {
  if (plan.status != Status::not_built) return;
  for (const DType type : types) skip_unless_enabled(type);
  const auto blames = [&](const char* option) {
    return plan.refusal.find(option) != std::string::npos;
  };
  if (blames("INSTANCE_FILTER") && !build_info().instance_filter.empty()) {
    skip("INSTANCE_FILTER left out the instance for this problem");
  }
#ifndef CK_ENABLE_DL_KERNELS
  if (blames("DL_KERNELS")) skip("this problem needs DL_KERNELS");
#endif
}

bool cpu_runs(std::string_view target) {
  const std::string_view widest = device_info(Device::cpu()).target;
  if (target == "avx512bf16" && widest != target) return false;
  // Otherwise each of these includes those before it.
  constexpr std::array<std::string_view, 6> ladder{"generic", "avx2",       "avx512",
                                                   "vnni",    "avx512bf16", "amx"};
  return lists(QK_CPU_TARGETS, target) &&
         std::ranges::find(ladder, target) <= std::ranges::find(ladder, widest);
}

Device device_for(const Instance& instance) {
  if (lists(QK_CPU_TARGETS, instance.target)) {
    if (!cpu_runs(instance.target)) skip("this CPU lacks " + instance.target);
    return Device::cpu();
  }
  for (int index = 0; index < gpu_count(); ++index) {
    if (device_info(Device::gpu(index)).target != instance.target) continue;
    skip_unless_sampled(instance);
    return Device::gpu(index);
  }
  skip("this machine has no " + instance.target + " GPU");
}

}  // namespace quantkernels::test
