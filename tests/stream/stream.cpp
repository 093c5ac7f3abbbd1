#include "stream.hpp"

#if defined(QK_CUDA) || defined(QK_HIP)
#include "gpu/arch/vendor.hpp"
#endif

namespace quantkernels::test {

Stream make_stream([[maybe_unused]] Device device) {
#if defined(QK_CUDA) || defined(QK_HIP)
  if (device.kind == DeviceKind::gpu) {
    gpu::Stream stream = nullptr;
    gpu::check(QK_GPU(SetDevice)(device.index), "select the GPU");
    gpu::check(QK_GPU(StreamCreate)(&stream), "create a stream");
    return {stream, [](gpu::Stream owned) { static_cast<void>(QK_GPU(StreamDestroy)(owned)); }};
  }
#endif
  return nullptr;
}

}  // namespace quantkernels::test
