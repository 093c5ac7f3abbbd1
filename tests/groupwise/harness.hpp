// Runs one groupwise quantize or dequantize, and compares every bit with the reference.
#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <optional>

#include "quantize/harness.hpp"
#include "reference/groupwise.hpp"

namespace quantkernels::test {

/// What quantize reads instead of computing.
enum class Given : std::uint8_t { nothing, tensor_scale, everything };

struct GroupwiseCase {
  Dims shape{};
  Dims block{};  ///< Empty for no scales
  DType scale_type = DType::bf16;
  bool has_zero_points = false;  ///< Has an effect on integers alone.
  std::optional<Dims> tensor_scale_shape{};
  bool rounds_down = false;
  Given given = Given::nothing;

  Layout real_layout{};
  Layout codes_layout{};
  Layout scales_layout{};
  Layout zero_points_layout{};
  Layout tensor_scale_layout{};
  bool has_faults = false;  ///< A few NaNs and infinities
  HostTensor data{};        ///< quantize's input. Random unless given.
  std::uint64_t seed = 1;
};

std::ostream& operator<<(std::ostream& stream, const GroupwiseCase& problem);

/// The types to test, on one pinned instance or on every instance that accepts a problem.
/// Each check returns how many instances ran.
struct GroupwiseSubject {
  Context context;
  DType real;
  DType format;

  int check_quantize(const GroupwiseCase& problem) const;
  /// Of random bits, in the codes and in the scales.
  int check_dequantize(const GroupwiseCase& problem) const;
};

inline constexpr std::array scale_types{DType::fp32, DType::fp16, DType::bf16, DType::e4m3,
                                        DType::e8m0};

}  // namespace quantkernels::test
