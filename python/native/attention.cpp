#include <nanobind/stl/pair.h>

#include "call.hpp"

namespace quantkernels::python {
namespace {

using FourTensors = std::tuple<TorchTensor, TorchTensor, TorchTensor, TorchTensor>;

AttentionArgs plain_args(Call& call, const TorchOperand& q, const TorchOperand& k,
                         const TorchOperand& v, TorchTensor lse, bool causal, bool top_left,
                         std::optional<float> softmax_scale) {
  return {.q = call.operand("q", q, Use::read_rows),
          .k = call.operand("k", k, Use::read_rows),
          .v = call.operand("v", v, Use::read_rows),
          .lse = call.tensor("lse", lse, Use::write),
          .causal = causal,
          .mask_alignment = top_left ? MaskAlignment::top_left : MaskAlignment::bottom_right,
          .softmax_scale = softmax_scale};
}

/// The usual call, which need not pay for converting the other options.
void attention(const TorchOperand& q, const TorchOperand& k, const TorchOperand& v, TorchTensor out,
               TorchTensor lse, bool causal, bool top_left, std::optional<float> softmax_scale) {
  Call call("attention");
  AttentionArgs args = plain_args(call, q, k, v, lse, causal, top_left, softmax_scale);
  args.out.values = call.tensor("out", out, Use::write);
  call.run(args);
}

void attention_into(const TorchOperand& q, const TorchOperand& k, const TorchOperand& v,
                    const TorchOperand& out, TorchTensor lse, bool causal, bool top_left,
                    std::optional<float> softmax_scale, const FourTensors& sequences,
                    std::pair<std::int64_t, std::int64_t> max_seqlens,
                    std::pair<std::int64_t, std::int64_t> window, float softcap,
                    const FourTensors& logits, bool batch_invariant, bool fast_accumulate) {
  Call call("attention");
  const auto read = [&](std::string_view name, TorchTensor tensor) {
    return call.tensor(name, tensor, Use::read);
  };
  AttentionArgs args = plain_args(call, q, k, v, lse, causal, top_left, softmax_scale);
  args.out = call.operand("out", out, Use::write);

  const auto& [cu_seqlens_q, cu_seqlens_k, kv_lengths, page_table] = sequences;
  args.cu_seqlens_q = read("cu_seqlens_q", cu_seqlens_q);
  args.cu_seqlens_k = read("cu_seqlens_k", cu_seqlens_k);
  args.kv_lengths = read("kv_lengths", kv_lengths);
  args.page_table = read("page_table", page_table);
  std::tie(args.max_seqlen_q, args.max_seqlen_k) = max_seqlens;

  const auto& [bias, alibi_slopes, sinks, k_mean] = logits;
  args.window = {window.first, window.second};
  args.softcap = softcap;
  args.bias = read("bias", bias);
  args.alibi_slopes = read("alibi_slopes", alibi_slopes);
  args.sinks = read("sinks", sinks);
  args.k_mean = call.tensor("k_mean", k_mean, Use::read_rows);
  args.batch_invariant = batch_invariant;
  args.fast_accumulate = fast_accumulate;
  call.run(args);
}

const Binding binding([](nb::module_& module) {
  module.def("attention", attention);
  module.def("attention_into", attention_into);
});

}  // namespace
}  // namespace quantkernels::python
