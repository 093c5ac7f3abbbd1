// The entry points that allocate, copy and wait, for clients without a GPU runtime of their own.
#include <cstdint>
#include <cstring>
#include <new>

#include "api/core/boundary.hpp"
#include "base/messages.hpp"
#include "dispatch/devices.hpp"
#include "gpu/arch/runtime.hpp"
#include "quantkernels/device.h"

namespace api = quantkernels::api;
namespace dispatch = quantkernels::dispatch;
namespace gpu = quantkernels::gpu;

namespace {

constexpr std::align_val_t host_alignment{256};

}  // namespace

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
