// Describes an attention problem in a line, runs it in guarded memory, and checks it in float64.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>

#include "reference/attention.hpp"
#include "reference/random.hpp"
#include "support/device_tensor.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {

using reference::AttentionInputs;
using reference::Distribution;

/// What one scale covers, from the coarsest to the finest.
enum class Scaling : std::uint8_t { none, tensor, head, batch_and_head, block };

/// The scaling that a mode of the instance tables is named for.
Scaling scaling_of(std::string_view scale_mode);

enum class Mask : std::uint8_t { none, bottom_right, top_left };

/// Where the tensors lie in memory.
enum class Placement : std::uint8_t {
  dense,
  padded,       ///< Poison follows each row. Pointers and strides are multiples of 16 bytes.
  heads_first,  ///< [batch, heads, tokens, size], padded likewise; LSE and scales transposed too.
  unaligned,    ///< Odd pointers and strides.
  tight,        ///< Dense, and with nothing mapped after the last element.
};

struct AttentionCase {
  std::int64_t batches = 1;
  std::int64_t queries = 130;
  std::int64_t keys = 200;
  std::int64_t heads = 2;
  std::int64_t kv_heads = 1;
  std::int64_t head_size = 0;   ///< 0 takes the subject's.
  std::int64_t value_size = 0;  ///< 0 takes the head size.
  Mask mask = Mask::none;
  std::optional<float> softmax_scale{};
  DType out_type = DType::fp32;
  bool has_lse = true;
  std::optional<Placement> placement{};  ///< These four are the subject's unless given.
  std::optional<Scaling> q_scaling{};
  std::optional<Scaling> k_scaling{};
  std::optional<Scaling> v_scaling{};
  Distribution q{.headroom_octaves = 5};
  Distribution k{.headroom_octaves = 5};
  Distribution v{.headroom_octaves = 5};
  std::uint64_t seed = 0;
};

std::ostream& operator<<(std::ostream& stream, const AttentionCase& problem);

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
  AttentionArgs options;  ///< All but the tensors.
};

/// What is under test: a pinned instance or a device's default choice, for one type and scaling.
struct AttentionSubject {
  Context context{};
  DType type = DType::bf16;
  Scaling scaling = Scaling::none;
  std::int64_t head_size = 64;
  Placement placement = Placement::dense;

  AttentionInputs inputs(const AttentionCase& problem) const;
  AttentionTensors tensors(const AttentionCase& problem, const AttentionInputs& inputs) const;

  /// These skip the test if a configure option left out what they need.
  void run(const AttentionArgs& args) const;
  AttentionResult run(const AttentionCase& problem, const AttentionInputs& inputs) const;

  /// Runs the problem and holds it to the documented bounds.
  void check(const AttentionCase& problem) const;
  void check(const AttentionCase& problem, const AttentionInputs& inputs) const;
};

void expect_accurate(const reference::Accuracy& accuracy);
void expect_accurate(const AttentionInputs& inputs, const AttentionResult& result);

}  // namespace quantkernels::test
