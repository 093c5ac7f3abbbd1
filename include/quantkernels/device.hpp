// Finding devices, and memory for programs that do not call CUDA or HIP themselves.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "quantkernels/call.hpp"
#include "quantkernels/device.h"
#include "quantkernels/dtype.hpp"
#include "quantkernels/error.hpp"

namespace quantkernels {

/// How the loaded library was configured; see `qk_build_info`.
struct BuildInfo {
  std::string_view version;
  std::string_view dtypes;
  std::string_view gpu_targets;
  std::string_view gpu_runtime;
  std::string_view instance_filter;
};

inline BuildInfo build_info() {
  qk_build_info info{};
  info.struct_size = sizeof(info);
  detail::throw_on_failure(qk_get_build_info(&info));
  return {info.version, info.dtypes, info.gpu_targets, info.gpu_runtime, info.instance_filter};
}

/// See `qk_device_info`.
struct DeviceInfo {
  std::string_view name;
  std::string_view target;
  int compute_units;
  bool is_built;
  DType native_fp8;
  DType native_bf8;
};

inline DeviceInfo device_info(Device device) {
  qk_device_info info{};
  info.struct_size = sizeof(info);
  detail::throw_on_failure(qk_get_device_info(device.to_c(), &info));
  return {info.name,
          info.target,
          info.compute_units,
          info.is_built != 0,
          static_cast<DType>(info.native_fp8),
          static_cast<DType>(info.native_bf8)};
}

inline int gpu_count() { return qk_gpu_count(); }

/// The first GPU that this build has kernels for, or else the CPU.
inline Device best_device() {
  const qk_device best = qk_best_device();
  return {static_cast<DeviceKind>(best.kind), best.index};
}

/// Copies within or between the host and the device, after the stream's work, and waits.
inline void copy(void* to, const void* from, std::size_t bytes, const Context& context) {
  const qk_context c_context = context.to_c();
  detail::throw_on_failure(qk_copy(to, from, bytes, &c_context));
}

inline void synchronize(const Context& context) {
  const qk_context c_context = context.to_c();
  detail::throw_on_failure(qk_synchronize(&c_context));
}

/// Owns uninitialised memory on a device.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device device, std::size_t bytes)
      : memory_(allocate(device, bytes), Release{device.to_c()}), bytes_(bytes) {}

  void* data() const { return memory_.get(); }
  std::size_t size() const { return memory_ ? bytes_ : 0; }

 private:
  struct Release {
    qk_device device;
    void operator()(void* memory) const { qk_free(device, memory); }
  };

  static void* allocate(Device device, std::size_t bytes) {
    void* memory = nullptr;
    detail::throw_on_failure(qk_allocate(device.to_c(), bytes, &memory));
    return memory;
  }

  std::unique_ptr<void, Release> memory_{nullptr, Release{}};
  std::size_t bytes_ = 0;
};

}  // namespace quantkernels
