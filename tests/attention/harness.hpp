// Runs an attention problem in guarded memory, and checks it in float64.
#pragma once

#include <cmath>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <vector>

#include "reference/attention.hpp"
#include "reference/attention_case.hpp"
#include "support/device_tensor.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {

using reference::AttentionCase;
using reference::AttentionInputs;
using reference::Distribution;
using reference::Mask;
using reference::Placement;
using reference::Scaling;

struct AttentionResult {
  HostTensor out;
  HostTensor lse;
  bool operator==(const AttentionResult&) const = default;
};

/// A call's tensors on a device. A test may replace any of them before it asks for the arguments.
struct AttentionTensors {
  AttentionTensors(Device device, const AttentionInputs& inputs, DType out_type = DType::fp32,
                   bool has_lse = true, Placement placement = Placement::dense);

  AttentionArgs args() const;
  /// Also checks that the inputs and every guard are as they were.
  AttentionResult read() const;

  DeviceOperand q;
  DeviceOperand k;
  DeviceOperand v;
  DeviceTensor out;
  DeviceTensor lse;
  std::vector<DeviceTensor> others;
  AttentionArgs options;  ///< All but the first five tensors.
  std::int64_t latent_size;
};

/// What is under test: a pinned instance or a device's default choice, for some types and scaling.
struct AttentionSubject {
  /// Pins the instance.
  static AttentionSubject of(const Instance& instance, Device device = Device::cpu());

  Context context{};
  DType type = DType::bf16;
  DType value_type = DType::none;  ///< Where it differs from `type`.
  Scaling scaling = Scaling::none;
  std::int64_t head_size = 64;
  std::int64_t value_size = 0;  ///< 0 takes the head size.
  Placement placement = Placement::dense;
  bool is_fast = false;             ///< Over a few hundred keys, it keeps every bound but LSE's.
  bool multiplies_in_bf16 = false;  ///< On the CPU

  bool is_pinned() const { return !context.instance.empty(); }
  /// Whether k and v have one type.
  bool may_be_latent() const { return type != DType::int8 || value_type == DType::none; }

  /// Gives the problem the subject's types, sizes, scaling and placement where it has none.
  AttentionCase complete(AttentionCase problem) const;
  AttentionInputs inputs(const AttentionCase& problem) const;
  AttentionTensors tensors(const AttentionCase& problem, const AttentionInputs& inputs) const;

  /// These skip the test if a configure option left out what they need.
  void run(const AttentionArgs& args) const;
  AttentionResult run(const AttentionCase& problem, const AttentionInputs& inputs) const;

  /// The CPU is held to the precision that it multiplies in, whatever the types.
  double bound(double on_gpu, DType out_type = DType::fp32) const;
  /// Holds a result to the documented bound or to `bound`, whichever is tighter. The rows outside
  /// every sequence must not have been written.
  void verify(const AttentionInputs& inputs, const AttentionResult& result,
              double bound_on_gpu = INFINITY) const;
  /// Runs the problem and verifies it.
  void check(const AttentionCase& problem) const;
  void check(const AttentionCase& problem, const AttentionInputs& inputs) const;

  /// Whether a pinned instance leaves the problem to others. The default choice never does.
  bool refuses(const AttentionCase& problem) const;
};

/// The instance's name, or as in "gpu_bf16_e4m3_blockscale".
std::ostream& operator<<(std::ostream& stream, const AttentionSubject& subject);

/// The CPU's instances differ only in how they read each type. So one for each type runs every
/// test, and this skips the others unless the running test is one of `kept`.
void skip_if_its_code_is_shared(const Instance& instance,
                                std::initializer_list<std::string_view> kept);

void expect_accurate(const reference::Accuracy& accuracy);

}  // namespace quantkernels::test
