// Runs one quantisation problem, and compares every bit with the reference.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <vector>

#include "quantkernels/delayed_scaling.hpp"
#include "quantkernels/quantize.hpp"
#include "reference/quantize.hpp"
#include "support/device_tensor.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {

using reference::Blocking;

/// Each operation takes the fields that apply to it.
struct QuantizeCase {
  Dims shape{};
  Dims block{};  ///< Empty for no scales.
  bool scales_given = false;
  bool pow2 = false;
  float max_value = 0;
  bool is_hybrid = false;  ///< Has an effect on hif8 alone.
  bool nan_to_zero = false;
  Activation activation = Activation::none;
  bool has_up = false;
  std::int64_t hadamard = 0;
  std::optional<Dims> transposed{};  ///< The copy's block; empty to share the output's scales.
  std::vector<std::int32_t> cu_seqlens{};
  std::vector<std::int32_t> block_offsets{};
  std::int64_t scale_rows = -1;

  float multiplier = 3.7F;
  bool has_narrow_amax = false;
  std::optional<float> earlier_amax{};

  Layout real_layout{};
  Layout codes_layout{};
  Layout scales_layout{};
  Layout transposed_layout{};
  bool has_faults = false;  ///< A few NaNs and infinities.
  HostTensor data{};        ///< The input. Random unless given.
  std::uint64_t seed = 1;

  Blocking blocking() const { return {block, cu_seqlens, block_offsets, scale_rows}; }
};

std::ostream& operator<<(std::ostream& stream, const QuantizeCase& problem);

/// The types to test, on one pinned instance or on every instance that accepts a problem.
/// Each check returns how many instances ran.
struct QuantizeSubject {
  Context context;
  DType real;
  DType format;

  int check_quantize(const QuantizeCase& problem) const;
  int check_quant_max(const QuantizeCase& problem) const;
  int check_dequantize(const QuantizeCase& problem) const;
};

/// The types of those that this build has, taken in turn. Skips if it has no 8-bit type.
QuantizeSubject subject_number(Device device, std::uint64_t number);

/// Values of very different sizes, so that no two blocks have the same scale.
HostTensor varied_tensor(DType dtype, const Dims& shape, std::uint64_t seed,
                         bool has_faults = false);

/// Reports the first element that differs in any bit.
void expect_same_bits(const HostTensor& got, const HostTensor& want, const char* what);

}  // namespace quantkernels::test
