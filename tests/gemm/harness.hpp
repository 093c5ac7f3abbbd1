// Describes a GEMM in a line, runs it in guarded memory, and checks it in float64.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "quantkernels/gemm.hpp"
#include "reference/gemm.hpp"
#include "support/device_tensor.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {

using reference::GemmInputs;

/// The rows and the depth that one scale covers; 0 spans the axis.
struct ScaleBlock {
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  bool spans_groups = false;
  DType type = DType::fp32;
  bool has_zero_points = false;
  bool has_tensor_scale = false;
};

/// An operand without a block has no scales.
struct GemmScaling {
  std::optional<ScaleBlock> a{};
  std::optional<ScaleBlock> b{};
};

enum class GemmValues : std::uint8_t {
  /// Small whole numbers, with scales that are powers of two. Any order of summing is exact, so one
  /// wrong product shows, in a problem of any size.
  exact,
  normal,    ///< Held to the documented bound.
  positive,  ///< Likewise. Rounding errors add up instead of cancelling.
};

enum class MatrixPlacement : std::uint8_t {
  padded,     ///< Poison follows each row. Pointers and strides are multiples of 16 bytes.
  unaligned,  ///< Odd pointers and strides.
  tight,      ///< Dense, and with nothing mapped after the last element.
};

enum class GemmBias : std::uint8_t { none, shared, per_group };

enum class GemmOrder : std::uint8_t { natural, shuffled, shuffled_per_group };

struct GemmCase {
  std::int64_t m = 40;
  std::int64_t n = 48;
  std::int64_t k = 144;  ///< Rounded up to an even number for a 4-bit b.
  std::optional<std::int64_t> batch{};
  bool shares_b = false;  ///< In a batch.
  std::vector<std::int32_t> offsets{};
  std::vector<std::int32_t> counts{};  ///< Their number is the batch.
  std::vector<std::int32_t> k_offsets{};
  DType index_type = DType::int32;  ///< Of those, and of the order.
  GemmOrder k_order = GemmOrder::natural;
  DType out_type = DType::none;  ///< By default, the first of the subject's.
  GemmBias bias = GemmBias::none;
  DType bias_type = DType::none;  ///< By default out's, or fp32 for an 8-bit out.
  Activation activation = Activation::none;
  GateLayout gate = GateLayout::none;
  std::optional<ScaleBlock> out_block{};
  bool scales_given = false;
  bool accumulate = false;
  bool batch_invariant = false;
  std::optional<GemmScaling> scaling{};  ///< By default, the first of the subject's.
  bool has_column_major_scales = false;
  bool transposes_a = false;
  bool transposes_b = false;
  bool is_prepacked = false;
  MatrixPlacement placement = MatrixPlacement::padded;
  MatrixPlacement out_placement = MatrixPlacement::padded;  ///< Also the bias's.
  GemmValues values = GemmValues::exact;
  std::uint64_t seed = 0;
};

std::ostream& operator<<(std::ostream& stream, const GemmCase& problem);

/// A call's tensors on a device. A test may replace any of them before it asks for the arguments.
struct GemmTensors {
  GemmArgs args() const;
  /// Gives out, and checks that the inputs and every guard are as they were.
  HostTensor read() const;
  /// Absent unless the call computes them.
  HostTensor read_computed_scales() const;

  DeviceOperand a;
  DeviceOperand b;
  DeviceTensor out;
  DeviceTensor out_scales;
  DeviceTensor bias;
  DeviceTensor offsets;
  DeviceTensor counts;
  DeviceTensor k_order;
  DeviceTensor k_offsets;
  GemmArgs options;  ///< All but the tensors.
};

/// What is under test: a pinned instance or a device's default choice, for two types and a mode.
struct GemmSubject {
  Context context{};
  DType a_type = DType::fp32;
  DType b_type = DType::fp32;
  std::string scale_mode = "no_scale";
  bool fast_accumulate = false;
  bool allow_tf32 = false;
  /// For an instance that takes only the blocks that it folds into the weights.
  bool has_fine_scales = false;
  /// For an instance whose matrix instruction applies e8m0 scales.
  bool has_mx_scales = false;
  /// For an instance that applies a's scales only in its epilogue.
  bool has_whole_row_scales = false;

  static GemmSubject of(const Instance& instance, const Context& context);

  /// Each list starts with the most usual, or the most exact.
  std::vector<GemmScaling> scalings() const;
  std::vector<DType> out_types() const;
  /// Those with blocks of 32 or 64, or with narrow scales, which some instances refuse.
  std::vector<GemmScaling> unusual_scalings() const;
  /// Those that only a narrower b has: zero points, a tensor scale, and for 4 bits any block.
  std::vector<GemmScaling> weight_scalings() const;
  bool has_scales_along_k() const {
    return scale_mode == "blockscale" || scale_mode == "groupwise";
  }
  bool has_narrower_b() const { return storage_bytes(b_type, 2) < storage_bytes(a_type, 2); }

  /// What is in no group is NaN: columns, and rows of a with the scales that only they have.
  GemmInputs inputs(const GemmCase& problem) const;
  GemmTensors tensors(const GemmCase& problem, const GemmInputs& inputs) const;
  /// The call with null pointers and dense strides, to plan.
  GemmArgs described(const GemmCase& problem) const;

  /// These skip the test if a configure option left out what they need.
  void run(const GemmArgs& args) const;
  HostTensor run(const GemmCase& problem, const GemmInputs& inputs) const;

  /// Runs the problem and compares. Returns false if the pinned instance refused it, which it may
  /// do only where another instance can take the problem.
  bool check(const GemmCase& problem) const;
  bool check(const GemmCase& problem, const GemmInputs& inputs) const;
};

/// Absent if there are none.
template <class Index>
HostTensor index_list(DType type, const std::vector<Index>& indices) {
  if (indices.empty()) return {};
  HostTensor list(type, {std::ssize(indices)});
  for (std::int64_t at = 0; at < list.size(); ++at) list.set_integer(at, indices[at]);
  return list;
}

/// RDNA3's WMMA and dot products are inexact even on small whole numbers: a sum near 55 is off by
/// up to 8e-6, or 2 ulp, after two products (ROCm/rocm-systems#12056). So each product may cost
/// one ulp of the running sum.
inline constexpr double gfx11_drift = 0x1p-23;

void expect_correct(Device device, const GemmCase& problem, const GemmInputs& inputs,
                    const HostTensor& out, const HostTensor& computed_scales = {});

}  // namespace quantkernels::test
