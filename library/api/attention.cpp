// Turns attention's arguments into an AttentionProblem.
#include "problem/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "api/operation.hpp"
#include "dispatch/messages.hpp"

namespace quantkernels::api {
namespace {

enum Axis { batch_axis, token_axis, head_axis, element_axis };

void check_axes(const Argument& tensor, std::string_view axes) {
  tensor.require_rank(4, axes);
  tensor.require_adjacent_last_axis();
  if (std::ranges::max(tensor.shape()) > max_attention_extent) {
    fail(Status::unsupported, "{} has an axis longer than {}; split the call", tensor.described(),
         max_attention_extent);
  }
  const std::int64_t size = tensor.size(element_axis);
  if (size < 1 || size > max_head_size) {
    fail(Status::unsupported, "{} has head size {}; use 1 to {}", tensor.described(), size,
         max_head_size);
  }
}

void require_same_size(const Argument& a, const Argument& b, Axis axis, std::string_view what) {
  if (a.size(axis) == b.size(axis)) return;
  fail(Status::invalid, "{} has {} {}, but {} has {}; they must be equal", a.described(), what,
       a.size(axis), b.described(), b.size(axis));
}

void check_inputs(const Argument& q, const Argument& k, const Argument& v) {
  check_axes(q, "[batch, queries, heads, head size]");
  check_axes(k, "[batch, keys, kv heads, head size]");
  check_axes(v, "[batch, keys, kv heads, value size]");
  require_same_size(k, q, batch_axis, "batch size");
  require_same_size(k, q, element_axis, "head size");
  require_same_size(v, k, batch_axis, "batch size");
  require_same_size(v, k, token_axis, "length");
  require_same_size(v, k, head_axis, "head count");

  const std::int64_t heads = q.size(head_axis);
  const std::int64_t kv_heads = k.size(head_axis);
  if (kv_heads == 0 ? heads != 0 : heads % kv_heads != 0) {
    fail(Status::invalid, "q has {} heads, which is not a multiple of k's {}; the axes are {}",
         heads, kv_heads, "[batch, tokens, heads, head size]");
  }

  q.require_type({DType::e4m3, DType::fp16, DType::bf16, DType::fp32});
  if (k.dtype() != q.dtype() || v.dtype() != q.dtype()) {
    fail(Status::unsupported, "q, k and v are {}, {} and {}; give them one type", q.dtype(),
         k.dtype(), v.dtype());
  }
}

void check_outputs(const OperandArgument& out, const Argument& lse, const Argument& q,
                   const Argument& v) {
  const std::int64_t batches = q.size(batch_axis);
  const std::int64_t queries = q.size(token_axis);
  const std::int64_t heads = q.size(head_axis);
  out.values.require_shape(std::array{batches, queries, heads, v.size(element_axis)},
                           "[batch, queries, heads, value size]");
  out.values.require_adjacent_last_axis();
  out.values.require_type({DType::fp32, DType::fp16, DType::bf16});
  out.values.require_built_type();
  if (out.scales.is_present()) {
    fail(Status::unsupported, "out has scales; leave them out, and quantize the result");
  }
  if (lse.is_present()) {
    lse.require_shape(std::array{batches, heads, queries}, "[batch, heads, queries]");
    lse.require_type({DType::fp32});
  }
}

AttentionQuantScale scale_mode_of(const OperandArgument& operand) {
  if (!operand.scales.is_present()) return AttentionQuantScale::NO_SCALE;
  if (size_of(operand.values.dtype()) != 1) {
    fail(Status::unsupported, "{} is {} with scales; only 8-bit types take them",
         operand.values.name(), operand.values.dtype());
  }
  const auto spans = [&](Axis axis) {
    return operand.block[axis] == 0 || operand.block[axis] >= operand.values.size(axis);
  };
  const auto is_single = [&](Axis axis) { return operand.block[axis] == 1 || spans(axis); };
  if (is_single(batch_axis) && is_single(head_axis) && spans(element_axis)) {
    if (operand.block[token_axis] == attention_scale_block) return AttentionQuantScale::BLOCKSCALE;
    if (spans(token_axis)) return AttentionQuantScale::PERTENSOR;
  }
  fail(Status::unsupported,
       "{}.block is {}; use [0, 0, 0, 0] per tensor, [0, 0, 1, 0] or [1, 0, 1, 0] per head, or "
       "[1, {}, 1, 0]",
       operand.values.name(), listed(operand.block), attention_scale_block);
}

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

int diagonal_of(const qk_attention_args& args, int queries, int keys) {
  if (args.alignment == QK_ALIGN_BOTTOM_RIGHT) return keys - queries;
  if (args.alignment == QK_ALIGN_TOP_LEFT) return 0;
  fail(Status::invalid, "alignment is {}; use QK_ALIGN_BOTTOM_RIGHT or QK_ALIGN_TOP_LEFT",
       args.alignment);
}

HeadTensor head_tensor(const Argument& tensor) {
  return {tensor.data(), tensor.stride(batch_axis), tensor.stride(token_axis),
          tensor.stride(head_axis)};
}

HeadScales head_scales(const Argument& scales) {
  return {static_cast<const float*>(scales.data()), scales.stride(batch_axis),
          scales.stride(token_axis), scales.stride(head_axis)};
}

struct Attention {
  using Args = qk_attention_args;
  using Problem = AttentionProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    const OperandArgument q("q", args.q);
    const OperandArgument k("k", args.k);
    const OperandArgument v("v", args.v);
    const OperandArgument out("out", args.out);
    const Argument lse("lse", args.lse);
    check_inputs(q.values, k.values, v.values);
    check_outputs(out, lse, q.values, v.values);
    memory.reads({q.values, q.scales, k.values, k.scales, v.values, v.scales});
    memory.writes({out.values, lse});

    const auto size = [](const OperandArgument& operand, Axis axis) {
      return static_cast<int>(operand.values.size(axis));
    };
    return {.batches = size(q, batch_axis),
            .queries = size(q, token_axis),
            .keys = size(k, token_axis),
            .heads = size(q, head_axis),
            .kv_heads = size(k, head_axis),
            .head_size = size(q, element_axis),
            .value_size = size(v, element_axis),
            .input_type = q.values.dtype(),
            .out_type = out.values.dtype(),
            .scale_mode = std::max({scale_mode_of(q), scale_mode_of(k), scale_mode_of(v)}),
            .q = head_tensor(q.values),
            .k = head_tensor(k.values),
            .v = head_tensor(v.values),
            .out = head_tensor(out.values),
            .lse = {.data = lse.data(),
                    .batch_stride = lse.stride(0),
                    .token_stride = lse.stride(2),
                    .head_stride = lse.stride(1)},
            .q_scales = head_scales(q.scales),
            .k_scales = head_scales(k.scales),
            .v_scales = head_scales(v.scales),
            .softmax_scale = softmax_scale_of(args, size(q, element_axis)),
            .causal = args.causal != 0,
            .diagonal = diagonal_of(args, size(q, token_axis), size(k, token_axis))};
  }

  static std::string profile_options(const Problem& problem) {
    const bool is_scaled = problem.scale_mode != AttentionQuantScale::NO_SCALE;
    return formatted(
        "--batch {} --queries {} --keys {} --heads {} --kv-heads {} --head-size {} "
        "--value-size {} --type {} --scale {} --out-type {}{}{}{}",
        problem.batches, problem.queries, problem.keys, problem.heads, problem.kv_heads,
        problem.head_size, problem.value_size, problem.input_type,
        is_scaled ? to_string(problem.scale_mode) : "no_scale", problem.out_type,
        problem.causal ? " --causal" : "",
        problem.diagonal != problem.keys - problem.queries ? " --top-left" : "",
        problem.lse.data != nullptr ? " --lse" : "");
  }
};

}  // namespace
}  // namespace quantkernels::api

QK_DEFINE_ENTRY_POINTS(attention, Attention)
