// The entry points that describe the build and its devices, and that manage memory.
#include "quantkernels/device.h"

#include <cstring>
#include <new>

#include "api/boundary.hpp"
#include "dispatch/devices.hpp"
#include "dispatch/messages.hpp"
#include "gpu/arch/runtime.hpp"
#include "quantkernels/config.h"

namespace api = quantkernels::api;
namespace dispatch = quantkernels::dispatch;
namespace gpu = quantkernels::gpu;

namespace {

constexpr std::align_val_t host_alignment{256};

}  // namespace

qk_status qk_get_build_info(qk_build_info* info) {
  return api::guarded("build_info", [&] {
    api::write_struct("info", info,
                      {.struct_size = sizeof(qk_build_info),
                       .version = QK_VERSION,
                       .dtypes = QK_DTYPES,
                       .gpu_targets = QK_GPU_TARGETS,
                       .gpu_runtime = QK_GPU_RUNTIME,
                       .instance_filter = QK_INSTANCE_FILTER});
  });
}

int32_t qk_gpu_count() {
  int count = 0;
  api::guarded("gpu_count", [&] { count = gpu::inventory().count; });
  return count;
}

qk_device qk_best_device() {
  for (int index = 0; index < qk_gpu_count(); ++index) {
    const qk_device device{QK_DEVICE_GPU, index};
    qk_device_info info{};
    info.struct_size = sizeof(info);
    if (qk_get_device_info(device, &info) == QK_OK && info.is_built != 0) return device;
  }
  return {QK_DEVICE_CPU, 0};
}

qk_status qk_get_device_info(qk_device device, qk_device_info* info) {
  return api::guarded("device_info", [&] {
    const auto& properties = dispatch::properties_of(device);
    const dispatch::NativeFormats native = dispatch::native_formats(properties);
    api::write_struct("info", info,
                      {.struct_size = sizeof(qk_device_info),
                       .name = properties.name.c_str(),
                       .target = properties.targets.front().c_str(),
                       .compute_units = properties.compute_units,
                       .is_built = dispatch::is_built_for(properties) ? 1 : 0,
                       .native_fp8 = static_cast<qk_dtype>(native.fp8),
                       .native_bf8 = static_cast<qk_dtype>(native.bf8)});
  });
}

qk_status qk_allocate(qk_device device, size_t bytes, void** memory) {
  return api::guarded("allocate", [&] {
    api::require_pointer("memory", static_cast<void*>(memory));
    const auto& properties = dispatch::properties_of(device);
    const gpu::DeviceScope scope(properties);
    if (bytes == 0) {
      *memory = nullptr;
    } else if (properties.is_gpu) {
      *memory = gpu::allocate(bytes);
    } else {
      // Aligned operator new rounds the size up, which wraps for the very largest.
      if (bytes > PTRDIFF_MAX) throw std::bad_alloc();
      *memory = ::operator new(bytes, host_alignment);
    }
  });
}

qk_status qk_free(qk_device device, void* memory) {
  return api::guarded("free", [&] {
    const auto& properties = dispatch::properties_of(device);
    const gpu::DeviceScope scope(properties);
    if (properties.is_gpu) {
      gpu::release(memory);
    } else {
      ::operator delete(memory, host_alignment);
    }
  });
}

qk_status qk_copy(void* to, const void* from, size_t bytes, const qk_context* context) {
  return api::guarded("copy", [&] {
    const qk_context call = api::read_context(context);
    const auto& properties = dispatch::properties_of(call.device);
    if (bytes == 0) return;
    api::require_pointer("to", to);
    api::require_pointer("from", from);
    if (bytes > PTRDIFF_MAX) {
      quantkernels::fail(quantkernels::Status::invalid,
                         "bytes is {}, more than any memory holds; check for a negative size",
                         bytes);
    }
    const gpu::DeviceScope scope(properties);
    if (properties.is_gpu) {
      gpu::copy_async(to, from, bytes, call.stream);
      gpu::synchronize(call.stream);
    } else {
      std::memmove(to, from, bytes);
    }
  });
}

qk_status qk_synchronize(const qk_context* context) {
  return api::guarded("synchronize", [&] {
    const qk_context call = api::read_context(context);
    const auto& properties = dispatch::properties_of(call.device);
    const gpu::DeviceScope scope(properties);
    if (properties.is_gpu) gpu::synchronize(call.stream);
  });
}
