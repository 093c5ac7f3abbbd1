#include "gpu/arch/runtime.hpp"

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
#else
using VendorProperties = cudaDeviceProp;

std::string target_of(const VendorProperties& properties) {
  return "sm_" + std::to_string(properties.major) + std::to_string(properties.minor);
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
  return {.is_gpu = true,
          .index = index,
          .name = properties.name,
          .targets = {target_of(properties)},
          .compute_units = properties.multiProcessorCount};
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
