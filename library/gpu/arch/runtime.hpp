// The few runtime calls that the library's host code makes, without a vendor's header.
// Each throws an Error on failure.
#pragma once

#include <cstddef>
#include <string>

#include "base/kernel.hpp"

namespace quantkernels::gpu::inline arch {

struct Inventory {
  int count;
  std::string why_none;  ///< Completes "the context asks for a GPU, but ...".
};

/// Does not throw.
const Inventory& inventory();
DeviceProperties examine(int index);

/// Makes a device the current one, and returns the one that was.
int exchange_device(int index);
void restore_device(int index) noexcept;

class DeviceScope {
 public:
  explicit DeviceScope(const DeviceProperties& device)
      : index_(device.index), previous_(device.is_gpu ? exchange_device(index_) : index_) {}
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (previous_ != index_) restore_device(previous_);
  }

 private:
  int index_;
  int previous_;
};

void* allocate(std::size_t bytes);
void release(void* memory);
void copy_async(void* to, const void* from, std::size_t bytes, void* stream);
void synchronize(void* stream);

}  // namespace quantkernels::gpu::inline arch
