// quantize, dequantize and delayed scaling.
#include "call.hpp"

namespace quantkernels::python {
namespace {

using Word = std::optional<std::string_view>;

Rounding rounding_named(const Call& call, Word word) {
  return call.choice("rounding", word,
                     {Rounding::nearest_even, Rounding::nearest_away, Rounding::hybrid});
}

void quantize(TorchTensor x, const TorchOperand& output, const TorchOperand& transposed,
              bool scales_given, Word rounding, bool nan_to_zero, bool pow2, float max_value,
              Word activation, TorchTensor up, TorchTensor cu_seqlens) {
  Call call("quantize");
  // Given scales are only read. The codes are new, so they are never the ones to be copied.
  const Use use = scales_given ? Use::read : Use::write;
  call.run(QuantizeArgs{
      .input = call.tensor("x", x, Use::read),
      .output = call.operand("output", output, use),
      .scales_given = scales_given,
      .rounding = rounding_named(call, rounding),
      .nan_to_zero = nan_to_zero,
      .pow2 = pow2,
      .max_value = max_value,
      .activation = call.choice("activation", activation,
                                {Activation::silu, Activation::gelu, Activation::gelu_tanh}),
      .up = call.tensor("up", up, Use::read),
      .transposed = call.operand("transposed", transposed, use),
      .cu_seqlens = call.tensor("cu_seqlens", cu_seqlens, Use::read_rows)});
}

void dequantize(const TorchOperand& q, TorchTensor output, TorchTensor cu_seqlens) {
  Call call("dequantize");
  call.run(DequantizeArgs{.input = call.operand("q", q, Use::read),
                          .output = call.tensor("output", output, Use::write),
                          .cu_seqlens = call.tensor("cu_seqlens", cu_seqlens, Use::read_rows)});
}

void quant_max(TorchTensor x, TorchTensor multiplier, TorchTensor output, TorchTensor transposed,
               TorchTensor amax, TorchTensor scale, std::string_view format, bool accumulate_amax,
               Word rounding, bool nan_to_zero) {
  Call call("quant_max");
  call.run(QuantMaxArgs{.input = call.tensor("x", x, Use::read),
                        .multiplier = call.tensor("multiplier", multiplier, Use::read),
                        .output = call.tensor("output", output, Use::write, format),
                        .amax = call.tensor("amax_out", amax, Use::write),
                        .scale = call.tensor("scale_out", scale, Use::write),
                        .transposed = call.tensor("transposed", transposed, Use::write, format),
                        .accumulate_amax = accumulate_amax,
                        .rounding = rounding_named(call, rounding),
                        .nan_to_zero = nan_to_zero});
}

void update_multipliers(TorchTensor history, TorchTensor multipliers, TorchTensor scales,
                        TorchTensor max_values, std::string_view format, int margin) {
  Call call("update_multipliers");
  call.run(UpdateMultipliersArgs{.history = call.tensor("history", history, Use::write),
                                 .multipliers = call.tensor("multipliers", multipliers, Use::write),
                                 .dtype = call.dtype(format),
                                 .margin = margin,
                                 .max_values = call.tensor("max_values", max_values, Use::read),
                                 .scales = call.tensor("scales_out", scales, Use::write)});
}

const Binding binding([](nb::module_& module) {
  module.def("quantize", quantize);
  module.def("dequantize", dequantize);
  module.def("quant_max", quant_max);
  module.def("update_multipliers", update_multipliers);
});

}  // namespace
}  // namespace quantkernels::python
