#include "api/attention/options.hpp"

#include <algorithm>

#include "api/core/dropout.hpp"
#include "base/messages.hpp"
#include "formats/traits.hpp"

namespace quantkernels::api::attention {
namespace {

std::string_view flag(bool is_set, std::string_view option) { return is_set ? option : ""; }

/// The true lengths are on the device, so the tokens are divided evenly, within the bound.
std::string even_lengths(int tokens, int sequences, int bound) {
  const int length = std::min(tokens / sequences, bound);
  const int longer = length < bound ? tokens % sequences : 0;
  return (longer != 0 ? formatted("{}x{},", length + 1, longer) : "") +
         formatted("{}x{}", length, sequences - longer);
}

std::string query_options(const AttentionProblem& problem) {
  if (!problem.cu_seqlens_q.is_present() || problem.batches == 0) {
    return formatted("--queries {}", problem.queries);
  }
  return formatted("--query-lengths {} --max-queries {}",
                   even_lengths(problem.query_tokens, problem.batches, problem.queries),
                   problem.queries);
}

std::string key_options(const AttentionProblem& problem) {
  const int batches = problem.batches;
  const bool is_varlen = problem.cu_seqlens_k.is_present();
  if (batches == 0 || (!is_varlen && !problem.kv_lengths.is_present())) {
    return formatted("--keys {}", problem.keys);
  }
  if (problem.is_paged()) {
    const std::int64_t share = std::int64_t{problem.pages / batches} * problem.key_tokens;
    return formatted("--keys {} --max-keys {} --page-size {}",
                     std::min<std::int64_t>(share, problem.keys), problem.keys, problem.key_tokens);
  }
  if (!is_varlen) return formatted("--key-lengths {}x{}", problem.keys, batches);
  return formatted("--key-lengths {} --max-keys {} --pack-keys",
                   even_lengths(problem.key_tokens, batches, problem.keys), problem.keys);
}

/// A stride is 0 along an axis of one scale, so a short operand may show less than its mode.
std::string_view scale_name(const AttentionProblem& problem, const HeadScales& scales, int tokens,
                            bool is_paged) {
  if (scales.is_per_token()) return "pertoken";
  if (scales.block_stride != 0 || scales.has_varlen_blocks) return "blockscale";
  if (is_paged && scales.batch_stride != 0) return "perpage";
  const bool may_be_one_block = is_paged ? problem.pages <= 1 : tokens <= attention_scale_block;
  if (problem.scale_mode == AttentionQuantScale::BLOCKSCALE && may_be_one_block) {
    return "blockscale";
  }
  if (scales.batch_stride != 0) return "perpage";
  return scales.head_stride != 0 ? "perhead" : "pertensor";
}

std::string type_options(const qk_attention_args& args, const AttentionProblem& problem) {
  const auto name = [&](const qk_operand& operand, const HeadScales& scales, int tokens,
                        bool is_paged) {
    const bool has_scales = operand.scales.dtype != QK_DTYPE_NONE;
    return has_scales ? scale_name(problem, scales, tokens, is_paged) : "no_scale";
  };
  const auto q = name(args.q, problem.q_scales, problem.query_tokens, false);
  const auto k = name(args.k, problem.k_scales, problem.key_tokens, problem.is_paged());
  const auto v = name(args.v, problem.v_scales, problem.key_tokens, problem.is_paged());
  std::string options = formatted("--type {}", problem.input_type);
  if (problem.value_type != problem.input_type || problem.input_type == DType::int8) {
    options += formatted(" --value-type {}", problem.value_type);
  }
  options += formatted(" --scale {}", k);
  if (q != k && format_of(problem.input_type).is_quantized)
    options += formatted(" --q-scale {}", q);
  if (v != k && format_of(problem.value_type).is_quantized)
    options += formatted(" --v-scale {}", v);
  return options + formatted(" --out-type {}", problem.out_type);
}

std::string logit_options(const AttentionProblem& problem) {
  std::string options;
  if (problem.window_left != unbounded_window) {
    options += formatted(" --window-left {}", problem.window_left);
  }
  if (problem.window_right != unbounded_window) {
    options += problem.window_right == 0 ? " --causal"
                                         : formatted(" --window-right {}", problem.window_right);
  }
  if (problem.has_chunks) options += formatted(" --chunk-size {}", problem.chunk_size.value());
  options += flag(problem.is_top_left, " --top-left");
  if (problem.softcap != 0) {
    // The option takes whole numbers, and the cap's size has no effect on speed.
    options +=
        formatted(" --softcap {}", static_cast<int>(std::clamp(problem.softcap, 1.0F, 1e9F)));
  }
  if (const LogitBias& bias = problem.bias; bias.is_present()) {
    options += formatted(" --bias {}{}{}k --bias-type {}", flag(bias.batch_stride != 0, "b"),
                         flag(bias.head_stride != 0, "h"),
                         flag(bias.head_stride != 0 || bias.query_stride != 0, "q"), bias.type);
  }
  options += flag(problem.alibi_slopes.is_present, " --alibi");
  options += flag(problem.sinks.is_present, " --sinks");
  options += flag(problem.k_mean.is_present, " --k-mean");
  if (problem.dropout.is_on()) options += percent_option(problem.dropout);
  return options;
}

}  // namespace

bool shows_mla_view(const AttentionProblem& problem) {
  return problem.values_are_keys() &&
         (problem.k.data != nullptr || problem.value_size < problem.head_size);
}

std::string attention_profile_options(const qk_attention_args& args,
                                      const AttentionProblem& problem) {
  std::string options =
      formatted("--batch {} {} {} --heads {} --kv-heads {} --head-size {} --value-size {} {}{}",
                problem.batches, query_options(problem), key_options(problem), problem.heads,
                problem.kv_heads, problem.head_size, problem.value_size,
                type_options(args, problem), logit_options(problem));
  const bool has_wide_indices = problem.cu_seqlens_q.type == DType::int64 ||
                                problem.cu_seqlens_k.type == DType::int64 ||
                                problem.kv_lengths.type == DType::int64;
  const bool is_heads_first =
      problem.k.token_stride != 0 && problem.k.head_stride > problem.k.token_stride;
  options += flag(shows_mla_view(problem), " --latent");
  options += flag(is_heads_first, " --heads-first");
  options += flag(has_wide_indices, " --int64-indices");
  options += flag(args.lse.dtype != QK_DTYPE_NONE, " --lse");
  return options;
}

}  // namespace quantkernels::api::attention
