// Turns attention_backward's arguments into an AttentionBackwardProblem.
#include <array>

#include "api/attention/forward.hpp"
#include "api/attention/options.hpp"
#include "api/core/head_operands.hpp"
#include "api/core/operation.hpp"
#include "base/messages.hpp"
#include "problem/attention_backward.hpp"

namespace quantkernels::api::attention {
namespace {

qk_attention_args forward_args(const qk_attention_backward_args& args) {
  qk_attention_args forward{};
  forward.q.values = args.q;
  forward.k.values = args.k;
  forward.v.values = args.v;
  forward.out.values = args.out;
  forward.lse = args.lse;
  forward.cu_seqlens_q = args.cu_seqlens_q;
  forward.cu_seqlens_k = args.cu_seqlens_k;
  forward.q_lengths = args.q_lengths;
  forward.kv_lengths = args.kv_lengths;
  forward.left_padding = args.left_padding;
  forward.max_seqlen_q = args.max_seqlen_q;
  forward.max_seqlen_k = args.max_seqlen_k;
  forward.bias = args.bias;
  forward.alibi_slopes = args.alibi_slopes;
  forward.sinks = args.sinks;
  forward.has_softmax_scale = args.has_softmax_scale;
  forward.softmax_scale = args.softmax_scale;
  forward.softcap = args.softcap;
  forward.causal = args.causal;
  forward.mask_alignment = args.mask_alignment;
  forward.has_window = args.has_window;
  forward.window_left = args.window_left;
  forward.window_right = args.window_right;
  forward.chunk_size = args.chunk_size;
  forward.dropout = args.dropout;
  return forward;
}

HeadTensor gradient_of(const Argument& gradient, const Argument& like, DType type) {
  gradient.require_present();
  gradient.require_type({type});
  gradient.require_shape(like.shape(), like.name());
  return HeadArgument(gradient, like.rank() == 3, "").view();
}

BiasGradient bias_gradient_of(const Argument& gradient, const AttentionProblem& forward) {
  if (!gradient.is_present()) return {};
  gradient.require_type({DType::fp32});
  gradient.require_rank(4, "[batch or 1, heads or 1, queries, keys]");
  const auto is_whole_or_one = [&](int axis, int size) {
    return gradient.size(axis) == size || gradient.size(axis) == 1;
  };
  if (!is_whole_or_one(0, forward.batches) || !is_whole_or_one(1, forward.heads) ||
      gradient.size(2) < forward.queries || gradient.size(3) < forward.keys) {
    fail(Status::invalid, "grad_bias has shape {}, but needs [{} or 1, {} or 1, {}, {}]",
         listed(gradient.shape()), forward.batches, forward.heads, forward.queries, forward.keys);
  }
  return {.data = static_cast<float*>(gradient.data()),
          .batch_stride = gradient.stride(0),
          .head_stride = gradient.stride(1),
          .query_stride = gradient.stride(2),
          .key_stride = gradient.stride(3),
          .is_present = true,
          .joins_batches = gradient.size(0) < forward.batches,
          .joins_heads = gradient.size(1) < forward.heads};
}

struct AttentionBackward {
  using Args = qk_attention_backward_args;
  using Problem = AttentionBackwardProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    const Argument q("q", args.q);
    const Argument k("k", args.k);
    const Argument v("v", args.v);
    const Argument out("out", args.out);
    const Argument lse("lse", args.lse);
    const Argument sinks("sinks", args.sinks);
    const Argument grad_out("grad_out", args.grad_out);
    const Argument grad_lse("grad_lse", args.grad_lse);
    const Argument grad_q("grad_q", args.grad_q);
    const Argument grad_k("grad_k", args.grad_k);
    const Argument grad_v("grad_v", args.grad_v);
    const Argument grad_sinks("grad_sinks", args.grad_sinks);
    const Argument grad_bias("grad_bias", args.grad_bias);

    for (const Argument* real : {&q, &k, &v, &out}) {
      real->require_present();
      real->require_type(accepted::attention_backward::input);
    }
    lse.require_present();
    MemoryUse of_forward;  // Which would write what this call reads
    const AttentionProblem forward = validate_forward(forward_args(args), of_forward);
    if (forward.head_size > max_head_size) {
      fail(Status::unsupported, "{} has head size {}; use 1 to {}", q.described(),
           forward.head_size, max_head_size);
    }
    if (grad_lse.is_present()) grad_lse.require_shape(lse.shape(), "lse");
    if (grad_sinks.is_present()) {
      sinks.require_present_if(true, "grad_sinks");
      grad_sinks.require_type({DType::fp32});
      grad_sinks.require_shape(sinks.shape(), "sinks");
    }

    memory.reads({q,
                  k,
                  v,
                  out,
                  lse,
                  sinks,
                  grad_out,
                  grad_lse,
                  {"bias", args.bias},
                  {"alibi_slopes", args.alibi_slopes},
                  {"cu_seqlens_q", args.cu_seqlens_q},
                  {"cu_seqlens_k", args.cu_seqlens_k},
                  {"q_lengths", args.q_lengths},
                  {"kv_lengths", args.kv_lengths},
                  {"left_padding", args.left_padding},
                  {"dropout.device_seed", args.dropout.device_seed},
                  {"dropout.device_offset", args.dropout.device_offset}});
    memory.writes({grad_q, grad_k, grad_v, grad_sinks, grad_bias});
    return {.forward = forward,
            .grad_out = gradient_of(grad_out, out, q.dtype()),
            .grad_lse = lse_of(grad_lse, forward.cu_seqlens_q.is_present(), forward.batches,
                               forward.heads, forward.query_tokens),
            .grad_q = gradient_of(grad_q, q, q.dtype()),
            .grad_k = gradient_of(grad_k, k, q.dtype()),
            .grad_v = gradient_of(grad_v, v, q.dtype()),
            .grad_sinks = static_cast<float*>(grad_sinks.data()),
            .grad_sinks_stride = grad_sinks.stride(0),
            .grad_bias = bias_gradient_of(grad_bias, forward)};
  }

  static std::string profile_options(const Args& args, const Problem& problem) {
    return attention_profile_options(forward_args(args), problem.forward) +
           flag_for("--grad-bias", problem.grad_bias);
  }
};

}  // namespace
}  // namespace quantkernels::api::attention

QK_DEFINE_ENTRY_POINTS(attention_backward, attention::AttentionBackward)
