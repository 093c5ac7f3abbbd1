// One spelling for the CUDA and HIP runtimes, whose names differ only in their prefix.
#pragma once

#if defined(QK_HIP)
#include <hip/hip_runtime_api.h>
#define QK_GPU(name) hip##name
#else
#include <cuda_runtime_api.h>
#define QK_GPU(name) cuda##name
#endif

#include <string>

#include "quantkernels/error.hpp"

namespace quantkernels::gpu::inline arch {

using Stream = QK_GPU(Stream_t);

/// `action` completes "failed to ...".
inline void check(QK_GPU(Error_t) result, const char* action) {
  if (result == QK_GPU(Success)) return;
  static_cast<void>(QK_GPU(GetLastError)());  // So that it is not reported again for a later call.
  throw Error(Status::device_error,
              std::string("failed to ") + action + ": " + QK_GPU(GetErrorString)(result));
}

}  // namespace quantkernels::gpu::inline arch
