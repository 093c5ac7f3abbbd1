// The part of HIP's host API that the project calls, served by the wave simulator.
#pragma once

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size): the names are HIP's.
#pragma GCC visibility push(default)

enum hipError_t {
  hipSuccess,
  hipErrorInvalidValue,
  hipErrorOutOfMemory,
  hipErrorInvalidConfiguration,
  hipErrorNoDevice,
  hipErrorInvalidDevice,
  hipErrorNoBinaryForGpu,
  hipErrorLaunchFailure,
};
enum hipMemcpyKind { hipMemcpyDefault };
enum hipStreamCaptureMode { hipStreamCaptureModeGlobal };

using hipStream_t = struct SimulatedStream*;
using hipEvent_t = struct SimulatedEvent*;
using hipGraph_t = struct SimulatedGraph*;
using hipGraphExec_t = hipGraph_t;

struct dim3 {
  dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};

struct hipDeviceProp_t {
  char name[256];
  char gcnArchName[256];
  int multiProcessorCount;
  int l2CacheSize = 0;
};

const char* hipGetErrorString(hipError_t error);
hipError_t hipGetLastError();

hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device);
hipError_t hipGetDevice(int* device);
hipError_t hipSetDevice(int device);

hipError_t hipMalloc(void** memory, std::size_t bytes);
hipError_t hipFree(void* memory);
hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream);

hipError_t hipLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments,
                           std::size_t shared_bytes, hipStream_t stream);

hipError_t hipStreamCreate(hipStream_t* stream);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph);

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph,
                                        unsigned long long flags);
hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream);
hipError_t hipGraphDestroy(hipGraph_t graph);
hipError_t hipGraphExecDestroy(hipGraphExec_t executable);

hipError_t hipEventCreate(hipEvent_t* event);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventSynchronize(hipEvent_t event);
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop);

#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, performance-enum-size)
