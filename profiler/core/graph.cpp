// Timing on a GPU, through a CUDA or HIP graph so that the host's launch time is left out.
#include "core/timing.hpp"

#if defined(QK_CUDA) || defined(QK_HIP)

#include <memory>
#include <type_traits>

#include "gpu/arch/vendor.hpp"

namespace quantkernels::profiler {
namespace {

using gpu::check;

/// Makes one of the runtime's handles, which is destroyed with its last copy.
template <class Handle, class Create>
std::shared_ptr<std::remove_pointer_t<Handle>> own(QK_GPU(Error_t) (*destroy)(Handle),
                                                   const char* action, const Create& create) {
  Handle handle = nullptr;
  check(create(&handle), action);
  return {handle, [destroy](Handle owned) { static_cast<void>(destroy(owned)); }};
}

auto make_event() {
  return own(QK_GPU(EventDestroy), "create an event",
             [](auto* event) { return QK_GPU(EventCreate)(event); });
}

}  // namespace

Replay capture_graph(const Batch& batch, const Context& context) {
  check(QK_GPU(SetDevice)(context.device.index), "select the GPU");
  const auto stream = own(QK_GPU(StreamDestroy), "create a stream", QK_GPU(StreamCreate));
  Context capturing = context;
  capturing.stream = stream.get();

  check(QK_GPU(StreamBeginCapture)(stream.get(), QK_GPU(StreamCaptureModeGlobal)), "begin a graph");
  batch(capturing);
  const auto captured = own(QK_GPU(GraphDestroy), "capture the calls in a graph", [&](auto* graph) {
    return QK_GPU(StreamEndCapture)(stream.get(), graph);
  });
  const auto graph = own(QK_GPU(GraphExecDestroy), "instantiate the graph", [&](auto* executable) {
    return QK_GPU(GraphInstantiateWithFlags)(executable, captured.get(), 0);
  });

  return [stream, graph, start = make_event(), stop = make_event()] {
    // The untimed launch keeps the GPU busy while the host queues the timed one.
    for (const auto& event : {start, stop}) {
      check(QK_GPU(GraphLaunch)(graph.get(), stream.get()), "launch the graph");
      check(QK_GPU(EventRecord)(event.get(), stream.get()), "record an event");
    }
    check(QK_GPU(EventSynchronize)(stop.get()), "finish the graph");
    float milliseconds = 0;
    check(QK_GPU(EventElapsedTime)(&milliseconds, start.get(), stop.get()), "read the time");
    return 1000.0 * milliseconds;
  };
}

}  // namespace quantkernels::profiler

#else

namespace quantkernels::profiler {

Replay capture_graph(const Batch& /*batch*/, const Context& /*context*/) {
  throw Error(
      Status::not_built,
      "this qk-profile was built without a GPU runtime; use the one that came with the library");
}

}  // namespace quantkernels::profiler

#endif
