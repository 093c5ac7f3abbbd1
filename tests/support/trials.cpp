#include "support/trials.hpp"

#include <algorithm>

namespace quantkernels::test {
namespace {

Layout layout_for(const Dims& shape, Arrangement arrangement) {
  if (arrangement != Arrangement::scattered) return {.is_tight = arrangement == Arrangement::tight};
  Dims order;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int from_end = shape.size() - axis;
    order.push_back(shape.size() < 3 ? axis
                    : from_end == 3  ? axis + 1
                    : from_end == 2  ? axis - 1
                                     : axis);
  }
  return {.strides = strides_for(shape, order, 3), .offset = 1};
}

}  // namespace

reference::Placer PlacedTensors::placer() {
  return [this](const reference::TrialTensor& tensor, bool is_written) {
    auto& list = is_written ? written_ : inputs_;
    return list.emplace_back(device_, tensor.contents, layout_for(tensor.shape, arrangement_))
        .view();
  };
}

std::vector<HostTensor> PlacedTensors::read_written() const {
  EXPECT_TRUE(std::ranges::all_of(inputs_, &DeviceTensor::is_unchanged));
  std::vector<HostTensor> contents(written_.size());
  std::ranges::transform(written_, contents.begin(), &DeviceTensor::read);
  return contents;
}

bool PlacedTensors::are_unchanged() const {
  return std::ranges::all_of(written_, &DeviceTensor::is_unchanged);
}

Tensor resized(const Tensor& tensor, int axis, std::int64_t size) {
  qk_tensor view = tensor.to_c();
  view.shape[axis] = size;
  return Tensor(view);
}

}  // namespace quantkernels::test
