// Attention forward: out = softmax(softmax_scale × q kᵀ) v.
#pragma once

#include <cstdint>
#include <optional>

#include "quantkernels/attention.h"
#include "quantkernels/attention_scale.hpp"
#include "quantkernels/call.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels {

/// Which key a query is level with, when a sequence's queries and keys differ in number.
enum class MaskAlignment : qk_mask_alignment {
  bottom_right = QK_MASK_BOTTOM_RIGHT,
  top_left = QK_MASK_TOP_LEFT,
};

/// How many keys a query sees on each side of the one that it is level with.
struct Window {
  static constexpr std::int64_t unbounded = QK_WINDOW_UNBOUNDED;

  std::int64_t left = unbounded;
  std::int64_t right = unbounded;
};

/// `qk_attention_args` describes each field.
struct AttentionArgs {
  Operand q{};    ///< [batch, queries, heads, head size]
  Operand k{};    ///< [batch, keys, kv heads, head size]; kv heads divide heads
  Operand v{};    ///< [batch, keys, kv heads, value size]
  Operand out{};  ///< [batch, queries, heads, value size]
  Tensor lse{};   ///< Optional [batch, heads, queries], fp32: each row's log-sum-exp

  Tensor cu_seqlens_q{};
  Tensor cu_seqlens_k{};
  Tensor kv_lengths{};
  Tensor page_table{};
  std::int64_t max_seqlen_q = 0;
  std::int64_t max_seqlen_k = 0;

  bool causal = false;
  MaskAlignment mask_alignment = MaskAlignment::bottom_right;
  std::optional<Window> window{};

  std::optional<float> softmax_scale{};  ///< 1 / √head size unless given
  float softcap = 0;
  Tensor bias{};
  Tensor alibi_slopes{};
  Tensor sinks{};
  Tensor k_mean{};

  bool batch_invariant = false;
  bool fast_accumulate = false;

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
            cu_seqlens_q.to_c(),
            cu_seqlens_k.to_c(),
            kv_lengths.to_c(),
            page_table.to_c(),
            max_seqlen_q,
            max_seqlen_k,
            bias.to_c(),
            alibi_slopes.to_c(),
            sinks.to_c(),
            k_mean.to_c(),
            softmax_scale ? 1 : 0,
            softmax_scale.value_or(0.0F),
            softcap,
            causal ? 1 : 0,
            static_cast<qk_mask_alignment>(mask_alignment),
            window ? 1 : 0,
            window ? window->left : 0,
            window ? window->right : 0,
            batch_invariant ? 1 : 0,
            fast_accumulate ? 1 : 0};
  }
};

inline void attention(const AttentionArgs& args, const Context& context = {}) {
  run(args, context);
}

}  // namespace quantkernels
