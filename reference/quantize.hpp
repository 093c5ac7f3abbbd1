// Quantisation element by element, from its definition.
#pragma once

#include <cstdint>
#include <vector>

#include "quantkernels/quantize.hpp"
#include "reference/casts.hpp"
#include "reference/host_tensor.hpp"

namespace quantkernels::reference {

/// Which scale each element has.
struct Blocking {
  Dims block{};  ///< Empty for an operand without scales.
  std::vector<std::int32_t> cu_seqlens{};
  std::vector<std::int32_t> block_offsets{};
  std::int64_t scale_rows = -1;  ///< Where the usual number does not apply.

  bool has_scales() const { return block.size() > 0; }
  Dims scales_shape(const Dims& shape) const;
};

HostTensor with_last_axes_swapped(const HostTensor& tensor);

/// SiLU or a GELU; x itself for the others.
double activation_of(Activation activation, double x);
/// activation(gate) × up, or gpt-oss's clamped form.
double gated(Activation activation, double gate, double up);

/// activation(gate) × up in float64, rounded to fp32. `up` may be absent.
HostTensor activated(Activation activation, const HostTensor& gate, const HostTensor& up);

/// The Hadamard rotation by the fp32 steps that every kernel matches bit for bit; none for order 0.
/// Their distance from float64 is tested in tests/quantize/rotation_test.cpp.
HostTensor defined_rotation(const HostTensor& real, std::int64_t order);

/// `max_value` 0 is the format's default.
HostTensor computed_scales(const HostTensor& real, const Blocking& blocking, DType format,
                           float max_value, bool pow2);

// A token that belongs to no sequence gets bytes of 0xFF.

HostTensor quantized(const HostTensor& real, const Blocking& blocking, const HostTensor& scales,
                     DType format, const Cast& cast);
HostTensor dequantized(const HostTensor& codes, const Blocking& blocking, const HostTensor& scales,
                       DType dtype);

HostTensor multiplied_and_cast(const HostTensor& real, float multiplier, DType format,
                               const Cast& cast);
/// NaN if any element is.
float largest_magnitude(const HostTensor& real);

}  // namespace quantkernels::reference
