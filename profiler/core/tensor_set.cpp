#include "core/tensor_set.hpp"

#include <algorithm>

namespace quantkernels::profiler {
namespace {

std::size_t bytes_of(DType dtype, const Dims& shape) {
  return storage_bytes(dtype, shape.product());
}

}  // namespace

Tensor TensorSet::allocate(DType dtype, const Dims& shape) {
  if (dtype == DType::none) return {};
  return {buffers_.emplace_back(device_, bytes_of(dtype, shape)).data(), dtype, shape};
}

Tensor TensorSet::input(const HostTensor& contents) {
  const Tensor tensor = allocate(contents.dtype(), contents.shape());
  copy(tensor.data(), contents.bytes().data(), contents.bytes().size(), {.device = device_});
  return tensor;
}

Operand TensorSet::input(const HostOperand& contents) {
  return {input(contents.values),
          input(contents.scales),
          contents.block,
          {},
          {input(contents.zero_points), input(contents.tensor_scale)}};
}

Tensor TensorSet::output(const Tensor& like) {
  return outputs_.emplace_back(allocate(like.dtype(), like.shape()));
}

Tensor TensorSet::updated(const HostTensor& initial) {
  return updated_.emplace_back(outputs_.emplace_back(input(initial)), &initial).first;
}

bool TensorSet::restore_updated() const {
  for (const auto& [tensor, initial] : updated_) {
    copy(tensor.data(), initial->bytes().data(), initial->bytes().size(), {.device = device_});
  }
  return !updated_.empty();
}

std::size_t TensorSet::bytes() const {
  std::size_t bytes = 0;
  for (const Buffer& buffer : buffers_) bytes += buffer.size();
  return bytes;
}

void TensorSet::poison_outputs() const {
  const std::vector<std::byte> nans(1 << 22, std::byte{0xFF});
  for (const Tensor& output : outputs_) {
    const std::size_t bytes = bytes_of(output.dtype(), output.shape());
    for (std::size_t done = 0; done < bytes; done += nans.size()) {
      copy(static_cast<std::byte*>(output.data()) + done, nans.data(),
           std::min(nans.size(), bytes - done), {.device = device_});
    }
  }
}

std::vector<HostTensor> TensorSet::read_outputs() const {
  std::vector<HostTensor> results;
  for (const Tensor& output : outputs_) {
    const std::span bytes = results.emplace_back(output.dtype(), output.shape()).bytes();
    copy(bytes.data(), output.data(), bytes.size(), {.device = device_});
  }
  return results;
}

}  // namespace quantkernels::profiler
