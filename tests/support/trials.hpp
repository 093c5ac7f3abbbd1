// Runs a trial on a device, between guards.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "reference/trial.hpp"
#include "support/device_tensor.hpp"
#include "support/fixtures.hpp"
#include "support/refusals.hpp"

namespace quantkernels::test {

enum class Arrangement : std::uint8_t {
  dense,
  tight,     ///< Nothing follows a tensor, so that reading past it shows.
  scattered  ///< Unaligned, with gaps, and with the two axes before the last swapped
};

class PlacedTensors {
 public:
  explicit PlacedTensors(Device device, Arrangement arrangement = Arrangement::dense)
      : device_(device), arrangement_(arrangement) {}

  reference::Placer placer();
  std::vector<HostTensor> read_written() const;
  bool are_unchanged() const;

 private:
  Device device_;
  Arrangement arrangement_;
  std::vector<DeviceTensor> inputs_;
  std::vector<DeviceTensor> written_;
};

inline void expect_passes(const reference::Accuracy& accuracy) {
  EXPECT_TRUE(accuracy.passes()) << accuracy.describe();
}

template <class Trial, class Case>
reference::Accuracy check_trial(const Case& problem, const Context& context,
                                Arrangement arrangement = Arrangement::dense) {
  Trial trial(problem);
  trial.draw();
  PlacedTensors tensors(context.device, arrangement);
  run_guarded(trial.args(tensors.placer()), context);
  reference::Accuracy accuracy = trial.check(tensors.read_written());
  expect_passes(accuracy);
  return accuracy;
}

/// After `spoil` has changed the arguments, the call fails, says why, and writes nothing.
template <class Trial, class Spoil>
void expect_refused(const Trial& trial, const Spoil& spoil, Status status, Fragments fragments) {
  PlacedTensors tensors(Device::cpu());
  auto args = trial.args(tensors.placer());
  spoil(args);
  expect_error([&] { run_guarded(args, {}); }, status, fragments);
  EXPECT_TRUE(tensors.are_unchanged());
}

/// A description of the tensor with one size changed.
Tensor resized(const Tensor& tensor, int axis, std::int64_t size);

}  // namespace quantkernels::test
