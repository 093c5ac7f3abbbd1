// The entry point that says how the library was configured.
#include "api/core/boundary.hpp"
#include "quantkernels/config.h"

namespace api = quantkernels::api;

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
