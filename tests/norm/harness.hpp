// Runs a norm between guards, and compares it with the float64 reference.
#pragma once

#include <map>
#include <string>

#include "reference/norm.hpp"
#include "reference/random.hpp"
#include "support/device_tensor.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {

using reference::MaskSource;
using reference::NamedTensors;
using reference::NamedViews;
using reference::NormCase;
using reference::NormVector;

/// Where a call's tensors lie.
struct NormPlacement {
  std::int64_t offset = 0;   ///< Of every tensor, in elements
  std::int64_t padding = 0;  ///< After each row of a tensor of the input's shape
  bool is_tight = false;
  bool reverses_axes = false;  ///< The leading axes, and all of the scales', nest the other way.
  std::map<std::string, Layout> own{};
  std::map<std::string, std::string> in_place{};  ///< Each output, with the input that it replaces
};

/// One call's tensors on a device.
class NormCall {
 public:
  NormCall(Device device, const NormCase& of, const NamedTensors& inputs,
           const NormPlacement& placement = {});

  const NamedViews& views() const { return views_; }
  Plan plan(const Context& context) const;
  /// Fails the test if anything but the outputs has changed.
  NamedTensors run(const Context& context) const;
  bool is_unchanged() const;

 private:
  NormCase case_;
  std::map<std::string, DeviceTensor> inputs_;
  std::map<std::string, DeviceTensor> outputs_;
  NamedViews views_;
};

/// What is being tested: a device or a pinned instance, a type and a direction.
struct NormSubject {
  Context context;
  DType type;
  bool is_backward;

  /// In this type and direction, and without a format that the build lacks.
  NormCase fitted(NormCase of) const;
  /// Gives nothing if a pinned instance refuses. `inputs` are random unless given.
  std::optional<NamedTensors> check(const NormCase& of, const NormPlacement& placement = {},
                                    const NamedTensors& inputs = {}) const;
};

/// Each of the types that the build has on this device, in each direction. Skips if it has none.
std::vector<NormSubject> norm_subjects(Device device,
                                       std::initializer_list<bool> directions = {false, true});

/// Layer norm with weight, bias and statistics, as in training.
NormCase usual_case(const Dims& shape);
/// RMS norm after a residual add, quantised by rows.
NormCase fused_case(const Dims& shape);
/// Every option at once.
NormCase full_case(const Dims& shape);
NormCase random_case(const Dims& shape, reference::Random& random);

/// One scale for each row of `shape`, or for each `columns` of it.
Dims row_block(const Dims& shape, std::int64_t columns = 0);

}  // namespace quantkernels::test
