// The entry points that describe this machine's devices.
#include "quantkernels/device.h"

#include "api/core/boundary.hpp"
#include "dispatch/devices.hpp"
#include "gpu/arch/runtime.hpp"

namespace api = quantkernels::api;
namespace dispatch = quantkernels::dispatch;
namespace gpu = quantkernels::gpu;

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
