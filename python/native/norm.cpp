// Layer norm and RMS norm, forward and backward.
#include <cstdint>

#include "call.hpp"

namespace quantkernels::python {
namespace {

Dropout dropout_of(Call& call, double probability, TorchTensor mask, std::int64_t seed,
                   std::int64_t offset, TorchTensor device_seed, TorchTensor device_offset) {
  return {.probability = probability,
          .mask = call.tensor("dropout_mask", mask, Use::read_rows, "int8"),
          .seed = static_cast<std::uint64_t>(seed),
          .offset = static_cast<std::uint64_t>(offset),
          .device_seed = call.tensor("seed", device_seed, Use::read),
          .device_offset = call.tensor("offset", device_offset, Use::read)};
}

// Each function takes its operator's arguments as they come.

void norm(bool is_rms, TorchTensor x, TorchTensor input_bias, TorchTensor weight, TorchTensor bias,
          TorchTensor smoothing, double eps, bool zero_centered_weight, TorchTensor residual,
          bool sum_is_residual, TorchTensor sum, TorchTensor mean, TorchTensor rstd,
          TorchTensor amax, bool accumulate_amax, TorchTensor values, TorchTensor scales,
          TorchTensor given_scales, const std::optional<nb::list>& block, Format format, bool pow2,
          float max_value, bool dropout_after, double probability, TorchTensor mask,
          std::int64_t seed, std::int64_t offset, TorchTensor device_seed,
          TorchTensor device_offset) {
  const bool scales_given = given_scales.has_value();
  const TorchOperand output{values, scales_given ? given_scales : scales, block, format};
  Call call(is_rms ? "rms_norm" : "layer_norm");
  call.run(NormArgs{
      .kind = is_rms ? NormKind::rms : NormKind::layer,
      .input = call.tensor("x", x, Use::read_rows),
      .input_bias = call.tensor("input_bias", input_bias, Use::read_rows),
      .residual = call.tensor("residual", sum_is_residual ? sum : residual, Use::read_rows),
      .weight = call.tensor("weight", weight, Use::read_rows),
      .bias = call.tensor("bias", bias, Use::read_rows),
      .smoothing = call.tensor("smoothing", smoothing, Use::read_rows),
      .output = call.operand("output", output, scales_given ? Use::read : Use::write),
      .sum = call.tensor("sum", sum, Use::write),
      .mean = call.tensor("mean", mean, Use::write),
      .rstd = call.tensor("rstd", rstd, Use::write),
      .amax = call.tensor("amax_out", amax, Use::write),
      .eps = eps,
      .zero_centered_weight = zero_centered_weight,
      .dropout = dropout_of(call, probability, mask, seed, offset, device_seed, device_offset),
      .dropout_after = dropout_after,
      .scales_given = scales_given,
      .pow2 = pow2,
      .max_value = max_value,
      .accumulate_amax = accumulate_amax});
}

/// Without a mean, it is RMS norm's.
void norm_backward(TorchTensor z, TorchTensor weight, TorchTensor smoothing, TorchTensor mean,
                   TorchTensor rstd, TorchTensor grad_output, TorchTensor grad_sum,
                   TorchTensor grad_input, TorchTensor grad_input_bias, TorchTensor grad_residual,
                   TorchTensor grad_weight, TorchTensor grad_bias, bool zero_centered_weight,
                   bool dropout_after, double probability, TorchTensor mask, std::int64_t seed,
                   std::int64_t offset, TorchTensor device_seed, TorchTensor device_offset) {
  Call call("norm_backward");
  call.run(NormBackwardArgs{
      .kind = mean ? NormKind::layer : NormKind::rms,
      .input = call.tensor("x", z, Use::read_rows),
      .weight = call.tensor("weight", weight, Use::read_rows),
      .smoothing = call.tensor("smoothing", smoothing, Use::read_rows),
      .mean = call.tensor("mean", mean, Use::read),
      .rstd = call.tensor("rstd", rstd, Use::read),
      .grad_output = call.tensor("grad_output", grad_output, Use::read_rows),
      .grad_sum = call.tensor("grad_sum", grad_sum, Use::read_rows),
      .grad_input = call.tensor("grad_input", grad_input, Use::write),
      .grad_input_bias = call.tensor("grad_input_bias", grad_input_bias, Use::write),
      .grad_residual = call.tensor("grad_residual", grad_residual, Use::write),
      .grad_weight = call.tensor("grad_weight", grad_weight, Use::write),
      .grad_bias = call.tensor("grad_bias", grad_bias, Use::write),
      .zero_centered_weight = zero_centered_weight,
      .dropout = dropout_of(call, probability, mask, seed, offset, device_seed, device_offset),
      .dropout_after = dropout_after});
}

const Binding binding([](nb::module_& module) {
  module.def("norm", norm);
  module.def("norm_backward", norm_backward);
});

}  // namespace
}  // namespace quantkernels::python
