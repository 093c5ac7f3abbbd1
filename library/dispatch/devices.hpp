// The devices in this machine, each examined once.
#pragma once

#include <string>
#include <string_view>

#include "base/kernel.hpp"
#include "quantkernels/core.h"

namespace quantkernels::dispatch {

/// Throws if there is no such device. The result lives as long as the library.
const DeviceProperties& properties_of(qk_device device);

bool runs_on(const DeviceProperties& device, std::string_view target);

/// Whether this build has kernels for the device.
bool is_built_for(const DeviceProperties& device);

/// Advice to end an error with, if HIP also sees a GPU of another target; otherwise empty. HIP may
/// stop loading a file's kernels at the first visible GPU that the file has no code for.
std::string advice_on_mixed_gpus(const DeviceProperties& device);

struct NativeFormats {
  DType fp8 = DType::none;
  DType bf8 = DType::none;
};

/// The 8-bit floating-point formats that the device's matrix units multiply.
NativeFormats native_formats(const DeviceProperties& device);

}  // namespace quantkernels::dispatch
