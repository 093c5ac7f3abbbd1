// HIP's calls that queue work. It is done at once, unless the stream is capturing a graph.
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "engine/devices.hpp"
#include "engine/grid.hpp"
#include "hip/hip_runtime_api.h"

using Work = std::function<hipError_t()>;

struct SimulatedGraph {
  std::vector<Work> steps;
};

struct SimulatedStream {
  std::unique_ptr<SimulatedGraph> capture;
};

struct SimulatedEvent {
  std::chrono::steady_clock::time_point time;
};

namespace {

hipError_t submit(hipStream_t stream, Work work) {
  if (stream == nullptr || !stream->capture) return work();
  stream->capture->steps.push_back(std::move(work));
  return hipSuccess;
}

template <class T>
hipError_t create(T** handle, T value = {}) {
  *handle = new T(std::move(value));
  return hipSuccess;
}

template <class T>
hipError_t destroy(T* handle) {
  delete handle;
  return hipSuccess;
}

}  // namespace

hipError_t hipLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments,
                           std::size_t shared_bytes, hipStream_t stream) {
  const simulator::Dispatch dispatch{.chip = &simulator::current_chip(),
                                     .kernel = static_cast<const simulator::Kernel*>(kernel),
                                     .parameters = nullptr,
                                     .blocks = blocks.x,
                                     .threads = threads.x,
                                     .dynamic_lds_bytes = shared_bytes};
  struct alignas(128) Bytes {
    char at[4096];  // The most that HIP passes to a kernel.
  } parameters{};
  if (dispatch.kernel->parameter_bytes > sizeof(parameters)) {
    return simulator::fail(hipErrorInvalidValue, "the kernel's parameters exceed 4096 bytes");
  }
  std::memcpy(&parameters, arguments[0], dispatch.kernel->parameter_bytes);
  return submit(stream, [queued = dispatch, parameters]() mutable {
    queued.parameters = &parameters;
    return simulator::run_grid(queued);
  });
}

hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, hipMemcpyKind /*kind*/,
                          hipStream_t stream) {
  return submit(stream, [=] {
    std::memmove(to, from, bytes);
    return hipSuccess;
  });
}

hipError_t hipStreamCreate(hipStream_t* stream) { return create(stream); }
hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(stream); }

hipError_t hipStreamSynchronize(hipStream_t stream) {
  if (stream == nullptr || !stream->capture) return hipSuccess;
  return simulator::fail(hipErrorInvalidValue, "the stream is capturing a graph");
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode /*mode*/) {
  stream->capture = std::make_unique<SimulatedGraph>();
  return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) {
  *graph = stream->capture.release();
  return hipSuccess;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph,
                                        unsigned long long /*flags*/) {
  return create(executable, *graph);
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
  for (const Work& step : executable->steps) {
    if (const hipError_t error = submit(stream, step)) return error;
  }
  return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) { return destroy(graph); }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return destroy(executable); }

hipError_t hipEventCreate(hipEvent_t* event) { return create(event); }
hipError_t hipEventDestroy(hipEvent_t event) { return destroy(event); }
hipError_t hipEventSynchronize(hipEvent_t /*event*/) { return hipSuccess; }

hipError_t hipEventRecord(hipEvent_t event, hipStream_t /*stream*/) {
  event->time = std::chrono::steady_clock::now();
  return hipSuccess;
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  *milliseconds = std::chrono::duration<float, std::milli>(stop->time - start->time).count();
  return hipSuccess;
}
