#include "graph.hpp"

#if defined(HAS_CUDA)
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#elif defined(HAS_HIP)
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#endif

#include <memory>
#include <stdexcept>
#include <type_traits>

namespace qk = quantkernels;

namespace {

#if defined(GPU)

void check(GPU(Error_t) result) {
  if (result != GPU(Success)) throw std::runtime_error(GPU(GetErrorString)(result));
}

template <class Handle>
auto owned(Handle handle, GPU(Error_t) (*destroy)(Handle)) {
  return std::shared_ptr<std::remove_pointer_t<Handle>>(
      handle, [destroy](Handle last) { static_cast<void>(destroy(last)); });
}

std::function<void()> capture_on_gpu(const Calls& calls, qk::Context context) {
  check(GPU(SetDevice)(context.device.index));
  GPU(Stream_t) stream = nullptr;
  check(GPU(StreamCreate)(&stream));
  const auto stream_owner = owned(stream, GPU(StreamDestroy));
  context.stream = stream;

  GPU(Graph_t) graph = nullptr;
  check(GPU(StreamBeginCapture)(stream, GPU(StreamCaptureModeGlobal)));
  calls(context);
  check(GPU(StreamEndCapture)(stream, &graph));
  const auto graph_owner = owned(graph, GPU(GraphDestroy));

  GPU(GraphExec_t) executable = nullptr;
  check(GPU(GraphInstantiateWithFlags)(&executable, graph, 0));
  return [stream_owner, ready = owned(executable, GPU(GraphExecDestroy))] {
    check(GPU(GraphLaunch)(ready.get(), stream_owner.get()));
    check(GPU(StreamSynchronize)(stream_owner.get()));
  };
}

#else

std::function<void()> capture_on_gpu(const Calls& /*calls*/, const qk::Context& /*context*/) {
  throw std::runtime_error("a graph needs CUDA or HIP, which this example's build did not find");
}

#endif

}  // namespace

std::function<void()> capture(const Calls& calls, const qk::Context& context) {
  if (context.device.kind == qk::DeviceKind::gpu) return capture_on_gpu(calls, context);
  return [calls, context] { calls(context); };
}
