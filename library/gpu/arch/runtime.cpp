#include "gpu/arch/runtime.hpp"

#include "formats/built_types.hpp"
#include "generated/targets.hpp"
#include "gpu/arch/vendor.hpp"

namespace quantkernels::gpu::inline arch {
namespace {

#if defined(QK_HIP)
using VendorProperties = hipDeviceProp_t;

// The name carries features, as in "gfx942:sramecc+:xnack-".
std::string target_of(const VendorProperties& properties) {
  const std::string name = properties.gcnArchName;
  return name.substr(0, name.find(':'));
}

// HIP does not say how many transfers its memory makes in a cycle.
double dram_rate_of(const VendorProperties& /*properties*/, int /*index*/) { return 0; }
#else
using VendorProperties = cudaDeviceProp;

std::string target_of(const VendorProperties& properties) {
  return "sm_" + std::to_string(properties.major) + std::to_string(properties.minor);
}

// Devices of one target differ most in this. Asking takes about a millisecond.
double dram_rate_of(const VendorProperties& properties, int index) {
  int kilohertz = 0;
  check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, index), "examine the GPU");
  return 2e-3 * kilohertz * properties.memoryBusWidth / 8;
}
#endif

Inventory take_inventory() {
  int count = 0;
  const auto result = QK_GPU(GetDeviceCount)(&count);
  if (result == QK_GPU(Success) && count > 0) return {count, {}};
  return {0, std::string("none was found (") + QK_GPU(GetErrorString)(result) +
                 "); check the driver, or use the CPU"};
}

}  // namespace

const Inventory& inventory() {
  static const Inventory found = take_inventory();
  return found;
}

DeviceProperties examine(int index) {
  VendorProperties properties{};
  check(QK_GPU(GetDeviceProperties)(&properties, index), "examine the GPU");
  DeviceProperties device{.is_gpu = true,
                          .index = index,
                          .name = properties.name,
                          .targets = {target_of(properties)},
                          .compute_units = properties.multiProcessorCount};
  const auto is_built = [](std::string_view target) { return lists(QK_GPU_TARGETS, target); };
  if (const auto* served = find_served(targets::served_devices, target_of(properties), is_built)) {
    device.targets = {std::string(served->target)};
    device.model = served->model;
  }
  device.model.l2_bytes = properties.l2CacheSize;
  const double dram_rate = dram_rate_of(properties, index);
  if (dram_rate > 0) device.model.dram_rate = dram_rate / device.compute_units;
  return device;
}

int exchange_device(int index) {
  int previous = 0;
  check(QK_GPU(GetDevice)(&previous), "find the current GPU");
  if (previous != index) check(QK_GPU(SetDevice)(index), "select the GPU");
  return previous;
}

void restore_device(int index) noexcept { static_cast<void>(QK_GPU(SetDevice)(index)); }

void* allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(QK_GPU(Malloc)(&memory, bytes),
        ("allocate " + std::to_string(bytes) + " bytes on the GPU").c_str());
  return memory;
}

void release(void* memory) { check(QK_GPU(Free)(memory), "free GPU memory"); }

void copy_async(void* to, const void* from, std::size_t bytes, void* stream) {
  check(QK_GPU(MemcpyAsync)(to, from, bytes, QK_GPU(MemcpyDefault), static_cast<Stream>(stream)),
        "copy");
}

void synchronize(void* stream) {
  check(QK_GPU(StreamSynchronize)(static_cast<Stream>(stream)), "finish the stream's work");
}

}  // namespace quantkernels::gpu::inline arch
