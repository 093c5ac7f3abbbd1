#include "call.hpp"

namespace quantkernels::python {
namespace {

void attention(const TorchOperand& q, const TorchOperand& k, const TorchOperand& v, TorchTensor out,
               TorchTensor lse, bool causal, bool top_left, std::optional<float> softmax_scale) {
  Call call("attention");
  call.run(AttentionArgs{
      .q = call.operand("q", q, Use::read_rows),
      .k = call.operand("k", k, Use::read_rows),
      .v = call.operand("v", v, Use::read_rows),
      .out = call.tensor("out", out, Use::write),
      .lse = call.tensor("lse", lse, Use::write),
      .causal = causal,
      .mask_alignment = top_left ? MaskAlignment::top_left : MaskAlignment::bottom_right,
      .softmax_scale = softmax_scale});
}

const Binding binding([](nb::module_& module) { module.def("attention", attention); });

}  // namespace
}  // namespace quantkernels::python
