// Tensors and workspaces on any device, without CUDA or HIP. An engine would use its own allocator.
#pragma once

#include <algorithm>
#include <cstddef>
#include <quantkernels/quantkernels.hpp>
#include <vector>

#include "host_tensor.hpp"

namespace qk = quantkernels;

/// Whatever it hands out lives as long as it does.
class DeviceMemory {
 public:
  explicit DeviceMemory(qk::Device device) : device_(device) {}

  qk::Tensor allocate(qk::DType dtype, const qk::Dims& shape) {
    return {allocate_bytes(qk::storage_bytes(dtype, shape.product())), dtype, shape};
  }

  /// Rounds the values to T on the way.
  template <class T>
  qk::Tensor upload(const HostTensor& source) {
    std::vector<T> values(source.values.size());
    std::ranges::transform(source.values, values.begin(), qk::round_to<T>);
    const qk::Tensor tensor = allocate(qk::dtype_of<T>, source.shape);
    write(tensor, values);
    return tensor;
  }

  /// For a dense tensor of T.
  template <class T>
  void write(const qk::Tensor& tensor, const std::vector<T>& values) const {
    qk::copy(tensor.data(), values.data(), values.size() * sizeof(T), {.device = device_});
  }

  /// For a dense tensor of T. Waits for the calls that write it.
  template <class T = float>
  std::vector<float> download(const qk::Tensor& tensor) const {
    std::vector<T> values(tensor.shape().product());
    qk::copy(values.data(), tensor.data(), values.size() * sizeof(T), {.device = device_});
    return {values.begin(), values.end()};
  }

  /// A context whose workspace is enough for these arguments, whichever instance runs them.
  template <class Args>
  qk::Context context_for(const Args& args) {
    const std::size_t bytes = qk::workspace_size(args, {.device = device_});
    return {.device = device_, .workspace = allocate_bytes(bytes), .workspace_bytes = bytes};
  }

 private:
  void* allocate_bytes(std::size_t bytes) { return buffers_.emplace_back(device_, bytes).data(); }

  qk::Device device_;
  std::vector<qk::Buffer> buffers_;
};
