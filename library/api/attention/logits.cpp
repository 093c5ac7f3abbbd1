#include "api/attention/logits.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "api/core/dropout.hpp"
#include "api/core/head_operands.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::attention {
namespace {

float softmax_scale_of(const qk_attention_args& args, int head_size) {
  if (args.has_softmax_scale == 0) {
    if (args.softmax_scale != 0) {
      fail(Status::invalid, "softmax_scale is {}, but has_softmax_scale is 0; set it to 1",
           args.softmax_scale);
    }
    return static_cast<float>(1 / std::sqrt(head_size));
  }
  if (!std::isfinite(args.softmax_scale)) {
    fail(Status::invalid, "softmax_scale is {}; use a finite number", args.softmax_scale);
  }
  return args.softmax_scale;
}

float softcap_of(const qk_attention_args& args) {
  if (args.softcap == 0 || (args.softcap >= 1e-30F && args.softcap <= 1e30F)) return args.softcap;
  fail(Status::invalid, "softcap is {}; use 1e-30 to 1e30, or 0 for none", args.softcap);
}

int window_side(const qk_attention_args& args, std::string_view name, std::int64_t keys) {
  if (args.has_window == 0 && keys != 0) {
    fail(Status::invalid, "{} is {}, but has_window is 0; set it to 1", name, keys);
  }
  if (keys < QK_WINDOW_UNBOUNDED) {
    fail(Status::invalid, "{} is {}; use a number of keys, or -1 for no bound", name, keys);
  }
  const bool is_bounded = args.has_window != 0 && keys != QK_WINDOW_UNBOUNDED;
  return is_bounded && keys < unbounded_window ? static_cast<int>(keys) : unbounded_window;
}

void add_mask(const qk_attention_args& args, AttentionProblem& problem) {
  if (args.mask_alignment != QK_MASK_BOTTOM_RIGHT && args.mask_alignment != QK_MASK_TOP_LEFT) {
    fail(Status::invalid, "mask_alignment is {}; use QK_MASK_BOTTOM_RIGHT or QK_MASK_TOP_LEFT",
         args.mask_alignment);
  }
  problem.is_top_left = args.mask_alignment == QK_MASK_TOP_LEFT;
  problem.window_left = window_side(args, "window_left", args.window_left);
  problem.window_right = window_side(args, "window_right", args.window_right);
  if (args.causal != 0) problem.window_right = 0;
  if (args.chunk_size < 0) {
    fail(Status::invalid, "chunk_size is {}; use a number of keys, or 0 for none", args.chunk_size);
  }
  problem.has_chunks = args.chunk_size > 0;
  problem.chunk_size = DivisorOf(clamped(args.chunk_size, 1, max_attention_extent));
}

/// Axes are matched from the last, and a length that is only a bound may be exceeded.
LogitBias bias_of(const Argument& bias, const AttentionProblem& problem) {
  if (!bias.is_present()) return {};
  bias.require_type(accepted::attention::bias);
  bias.require_built_type();
  const std::array<std::int64_t, 4> full{problem.batches, problem.heads, problem.queries,
                                         problem.keys};
  const std::array is_bound{false, false, problem.has_query_lengths(),
                            problem.cu_seqlens_k.is_present() || problem.kv_lengths.is_present()};
  std::array<std::int64_t, 4> strides{};
  bool broadcasts = bias.rank() <= 4;
  for (int axis = 0; broadcasts && axis < bias.rank(); ++axis) {
    const int place = 4 - bias.rank() + axis;
    const std::int64_t size = bias.size(axis);
    broadcasts = size == 1 || size == full[place] || (is_bound[place] && size > full[place]);
    strides[place] = bias.stride(axis);
  }
  if (!broadcasts) {
    fail(Status::invalid,
         "bias has shape {}, which does not broadcast to [batch, heads, queries, keys] = {}{}",
         listed(bias.shape()), listed(full),
         problem.has_lengths() ? "; max_seqlen_q and max_seqlen_k set the last two" : "");
  }
  return {bias.data(), strides[0], strides[1], strides[2], strides[3], bias.dtype()};
}

PerHead per_head(const Argument& tensor, std::int64_t batch_stride, int head_axis) {
  tensor.require_type({DType::fp32});
  return {static_cast<const float*>(tensor.data()), batch_stride, tensor.stride(head_axis), true};
}

PerHead slopes_of(const Argument& slopes, std::int64_t batches, std::int64_t heads) {
  if (!slopes.is_present()) return {};
  if (slopes.rank() == 2) {
    slopes.require_shape(std::array{batches, heads}, "[batch, heads]");
    return per_head(slopes, slopes.stride(0), 1);
  }
  slopes.require_shape(std::array{heads}, "[heads]");
  return per_head(slopes, 0, 0);
}

PerHead sinks_of(const Argument& sinks, std::int64_t heads) {
  if (!sinks.is_present()) return {};
  sinks.require_shape(std::array{heads}, "[heads]");
  return per_head(sinks, 0, 0);
}

}  // namespace

void add_logit_options(const qk_attention_args& args, AttentionProblem& problem,
                       MemoryUse& memory) {
  const Argument bias("bias", args.bias);
  const Argument slopes("alibi_slopes", args.alibi_slopes);
  const Argument sinks("sinks", args.sinks);
  const Argument mean("k_mean", args.k_mean);
  memory.reads({bias, slopes, sinks, mean});

  add_mask(args, problem);
  problem.softmax_scale = softmax_scale_of(args, problem.head_size);
  problem.softcap = softcap_of(args);
  problem.bias = bias_of(bias, problem);
  problem.alibi_slopes = slopes_of(slopes, problem.batches, problem.heads);
  problem.sinks = sinks_of(sinks, problem.heads);
  problem.k_mean = mean_of(mean, "batch", problem.batches, problem.kv_heads, problem.head_size);
  problem.dropout = dropout_of(args.dropout, memory);
  if (Argument("dropout.mask", args.dropout.mask).is_present()) {
    fail(Status::unsupported, "dropout.mask is given, but attention drops by the seed alone");
  }
}

}  // namespace quantkernels::api::attention
