// Attention forward: out = softmax(softmax_scale × q kᵀ) v.
#pragma once

#include <optional>

#include "quantkernels/attention.h"
#include "quantkernels/attention_scale.hpp"
#include "quantkernels/call.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// Where the causal diagonal lies when queries and keys differ in number.
enum class MaskAlignment : qk_mask_alignment {
  bottom_right = QK_ALIGN_BOTTOM_RIGHT,
  top_left = QK_ALIGN_TOP_LEFT,
};

struct AttentionArgs {
  Operand q{};    ///< [batch, queries, heads, head size]
  Operand k{};    ///< [batch, keys, kv heads, head size]; kv heads divide heads
  Operand v{};    ///< [batch, keys, kv heads, value size]
  Operand out{};  ///< [batch, queries, heads, value size]; fp32, fp16 or bf16, without scales
  Tensor lse{};   ///< Optional [batch, heads, queries], fp32: each row's log-sum-exp
  bool causal = false;
  MaskAlignment alignment = MaskAlignment::bottom_right;
  std::optional<float> softmax_scale{};  ///< 1 / √head size unless given

  static constexpr auto c_run = qk_attention;
  static constexpr auto c_plan = qk_attention_plan;
  static constexpr auto c_instances = qk_attention_instances;

  qk_attention_args to_c() const {
    return {sizeof(qk_attention_args),
            q.to_c(),
            k.to_c(),
            v.to_c(),
            out.to_c(),
            lse.to_c(),
            causal ? 1 : 0,
            static_cast<qk_mask_alignment>(alignment),
            softmax_scale ? 1 : 0,
            softmax_scale.value_or(0.0F)};
  }
};

inline void attention(const AttentionArgs& args, const Context& context = {}) {
  run(args, context);
}

}  // namespace quantkernels
