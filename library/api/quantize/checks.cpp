#include "api/quantize/checks.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/messages.hpp"

namespace quantkernels::api::quantize {

void require_real(const Argument& tensor) {
  tensor.require_present();
  tensor.require_type(accepted::quantize::input);
}

void require_codes(const Argument& tensor) {
  tensor.require_present();
  tensor.require_type(accepted::quant_max::output);
}

void require_shape_of(const Argument& tensor, const Argument& model) {
  if (std::ranges::equal(tensor.shape(), model.shape())) return;
  tensor.require_shape(model.shape(), model.name());
}

void require_transpose(const Argument& copy, const Argument& output) {
  const int rank = output.rank();
  if (rank < 2) {
    fail(Status::invalid, "{} is given, but {} has no two axes to swap; leave it out", copy.name(),
         output.described());
  }
  if (copy.dtype() != output.dtype()) {
    fail(Status::unsupported, "{} is {}, but {} is {}; give them one type", copy.name(),
         copy.dtype(), output.name(), output.dtype());
  }
  std::array<std::int64_t, QK_MAX_RANK> shape{};
  std::ranges::copy(output.shape(), shape.begin());
  std::swap(shape[rank - 2], shape[rank - 1]);
  copy.require_shape(std::span(shape).first(rank), "the input with its last two axes swapped");
}

CastOptions cast_options(qk_rounding rounding, bool nan_to_zero, DType format) {
  if (rounding < QK_ROUNDING_DEFAULT || rounding > QK_ROUNDING_HYBRID) {
    fail(Status::invalid, "rounding is {}; use a QK_ROUNDING_* value", rounding);
  }
  const bool is_hif8 = format == DType::hif8;
  if (rounding != QK_ROUNDING_DEFAULT && is_hif8 == (rounding == QK_ROUNDING_NEAREST_EVEN)) {
    fail(Status::invalid, "rounding is {}, which {} does not have; use {}",
         to_string(static_cast<Rounding>(rounding)), format,
         is_hif8 ? "nearest_away or hybrid" : "nearest_even");
  }
  return {.is_hybrid = rounding == QK_ROUNDING_HYBRID, .nan_to_zero = nan_to_zero};
}

ScaleRule scale_rule(float max_value, bool pow2, DType format, bool computes_scales) {
  if (!std::isfinite(max_value) || max_value < 0) {
    fail(Status::invalid, "max_value is {}; use a positive finite number, or 0 for the default",
         max_value);
  }
  if (computes_scales && max_value > largest_value(format)) {
    fail(Status::invalid, "max_value is {}, but {} saturates at {}; use at most that", max_value,
         format, largest_value(format));
  }
  if (!computes_scales && (pow2 || max_value != 0)) {
    fail(Status::invalid, "{} is set, but this call computes no scales; leave it out",
         pow2 ? "pow2" : "max_value");
  }
  // HiFloat8 has its three mantissa bits only below 16.
  constexpr float hif8_max_value = 15.0F;
  const float usual = format == DType::hif8 ? hif8_max_value : largest_value(format);
  return {max_value != 0 ? max_value : usual, pow2};
}

void check_scale_options(const qk_quantize_args& args, const OperandArgument& output) {
  output.tensor_scale.require_present_if(args.tensor_scale_given != 0, "tensor_scale_given");
  if (args.scale_rounding == QK_SCALE_ROUNDING_UP) return;
  if (args.scale_rounding != QK_SCALE_ROUNDING_FLOOR) {
    fail(Status::invalid, "scale_rounding is {}; use a QK_SCALE_ROUNDING_* value",
         args.scale_rounding);
  }
  if (output.scales.dtype() != DType::e8m0 || args.scales_given != 0) {
    fail(Status::invalid,
         "scale_rounding is floor, but this call computes no e8m0 scales; leave it out");
  }
}

Hadamard rotation_of(std::int64_t order, const Argument& input) {
  if (order == 0) return {};
  if (order != 32 && order != 64 && order != 128) {
    fail(Status::invalid, "hadamard is {}; use 32, 64 or 128, the columns of one rotation", order);
  }
  if (input.rank() == 0 || input.size(input.rank() - 1) % order != 0) {
    fail(Status::invalid, "hadamard is {}, but {} has no last axis that it divides; pad the rows",
         order, input.described());
  }
  return Hadamard::for_size(static_cast<int>(order));
}

std::string cast_profile_options(const Quantization& problem) {
  return formatted("--type {} --out-type {}{}{}", problem.input_type, problem.output_type,
                   problem.cast.is_hybrid ? " --rounding hybrid" : "",
                   problem.cast.nan_to_zero ? " --nan-to-zero" : "");
}

}  // namespace quantkernels::api::quantize
