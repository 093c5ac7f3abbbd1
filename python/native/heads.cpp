// append_kv, quantize_heads and merge_attention.
#include <nanobind/stl/vector.h>

#include "call.hpp"

namespace quantkernels::python {
namespace {

void append_kv(TorchTensor k, TorchTensor v, TorchTensor slots, const TorchOperand& k_cache,
               const TorchOperand& v_cache, TorchTensor q, const TorchOperand& q_out,
               TorchTensor positions, TorchTensor cos, TorchTensor sin, bool interleaved,
               std::int64_t rotary_offset, bool hadamard, TorchTensor k_mean,
               bool token_scales_given) {
  Call call("append_kv");
  call.run(AppendKvArgs{
      .k = call.tensor("k", k, Use::read_rows),
      .v = call.tensor("v", v, Use::read_rows),
      .slots = call.tensor("slots", slots, Use::read),
      .k_cache = call.operand("k_cache", k_cache, Use::write),
      .v_cache = call.operand("v_cache", v_cache, Use::write),
      .q = call.tensor("q", q, Use::read_rows),
      .q_out = call.operand("q_out", q_out, Use::write),
      .rotary = {.positions = call.tensor("positions", positions, Use::read),
                 .cos = call.tensor("cos", cos, Use::read_rows),
                 .sin = call.tensor("sin", sin, Use::read_rows),
                 .layout = interleaved ? RotaryLayout::interleaved : RotaryLayout::half_split,
                 .offset = rotary_offset},
      .hadamard = hadamard,
      .k_mean = call.tensor("k_mean", k_mean, Use::read_rows),
      .token_scales_given = token_scales_given});
}

void quantize_heads(TorchTensor x, const TorchOperand& output, bool hadamard, TorchTensor mean,
                    TorchTensor cu_seqlens, bool scales_given, bool mean_given) {
  Call call("quantize_heads");
  call.run(QuantizeHeadsArgs{
      .input = call.tensor("x", x, Use::read_rows),
      .output = call.operand("output", output, scales_given ? Use::read : Use::write),
      .hadamard = hadamard,
      .mean = call.tensor("mean", mean, mean_given ? Use::read_rows : Use::write),
      .cu_seqlens = call.tensor("cu_seqlens", cu_seqlens, Use::read),
      .scales_given = scales_given,
      .mean_given = mean_given});
}

void merge_attention(const std::vector<nb::handle>& outs, const std::vector<nb::handle>& lses,
                     TorchTensor out, TorchTensor lse) {
  Call call("merge_attention");
  MergeAttentionArgs args{.out = call.tensor("out", out, Use::write),
                          .lse = call.tensor("lse", lse, Use::write)};
  for (std::size_t part = 0; part < outs.size(); ++part) {
    args.parts.emplace_back(call.tensor("outs", outs[part], Use::read_rows),
                            call.tensor("lses", lses.at(part), Use::read));
  }
  call.run(args);
}

const Binding binding([](nb::module_& module) {
  module.def("append_kv", append_kv);
  module.def("quantize_heads", quantize_heads);
  module.def("merge_attention", merge_attention);
});

}  // namespace
}  // namespace quantkernels::python
