// One call's tensors in a device's memory.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "quantkernels/device.hpp"
#include "reference/host_tensor.hpp"

namespace quantkernels::profiler {

using reference::HostOperand;
using reference::HostTensor;

class TensorSet {
 public:
  explicit TensorSet(Device device) : device_(device) {}

  /// An absent tensor stays absent.
  Tensor input(const HostTensor& contents);
  Operand input(const HostOperand& contents);
  /// Takes the type and shape of a tensor that may have no data, or be absent.
  Tensor output(const Tensor& like);
  /// An output that the call also reads. Borrows `initial`.
  Tensor updated(const HostTensor& initial);

  std::size_t bytes() const;
  /// So that an instance cannot pass on the results of the one before it.
  void poison_outputs() const;
  /// Gives the updated outputs their initial contents, and says whether there are any.
  bool restore_updated() const;
  std::vector<HostTensor> read_outputs() const;

 private:
  Tensor allocate(DType dtype, const Dims& shape);

  Device device_;
  std::vector<Buffer> buffers_;
  std::vector<Tensor> outputs_;
  std::vector<std::pair<Tensor, const HostTensor*>> updated_;
};

}  // namespace quantkernels::profiler
