// The checks that the quantisation operations share.
#pragma once

#include <string>

#include "api/core/tensors.hpp"
#include "problem/quantize.hpp"

namespace quantkernels::api::quantize {

/// Present, and fp32, fp16 or bf16.
void require_real(const Argument& tensor);
/// Present, and of an 8-bit type.
void require_codes(const Argument& tensor);
void require_shape_of(const Argument& tensor, const Argument& model);
/// `copy` has `output`'s type, and its shape with the last two axes swapped.
void require_transpose(const Argument& copy, const Argument& output);

CastOptions cast_options(qk_rounding rounding, bool nan_to_zero, DType format);
ScaleRule scale_rule(float max_value, bool pow2, DType format, bool computes_scales);
/// `scale_rounding` and `tensor_scale_given` have something to apply to.
void check_scale_options(const qk_quantize_args& args, const OperandArgument& output);
/// The rotation of `order` along the last axis of `input`; none for 0.
Hadamard rotation_of(std::int64_t order, const Argument& input);

/// The types and the cast, for qk-profile to repeat a call.
std::string cast_profile_options(const Quantization& problem);

}  // namespace quantkernels::api::quantize
