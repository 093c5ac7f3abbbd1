#include "attention_options.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/words.hpp"
#include "quantkernels/device.hpp"

namespace quantkernels::profiler {
namespace {

using reference::AttentionCase;
using reference::Mask;
using reference::Scaling;

constexpr std::int64_t most_sequences = 1 << 24;
constexpr std::int64_t most_tokens = 1 << 29;

/// In the order of `Scaling`.
const std::vector<std::string> scale_names{"no_scale", "pertensor",  "perhead",
                                           "perpage",  "blockscale", "pertoken"};

Scaling scaling_named(const std::string& name) {
  return static_cast<Scaling>(std::ranges::find(scale_names, name) - scale_names.begin());
}

/// Each piece is a length, or a length, 'x' and how many sequences have it.
std::vector<std::int64_t> read_lengths(const std::string& option,
                                       const std::vector<std::string>& pieces) {
  std::vector<std::int64_t> lengths;
  for (const std::string& piece : pieces) {
    try {
      const Dims numbers = read_sizes(piece);
      const std::int64_t count = numbers.size() == 2 ? numbers[1] : 1;
      if (numbers.size() > 2 || numbers[0] > most_tokens || count == 0 ||
          count > most_sequences - std::ssize(lengths)) {
        throw std::invalid_argument(piece);
      }
      lengths.insert(lengths.end(), count, numbers[0]);
    } catch (const std::invalid_argument&) {
      throw std::invalid_argument(option + " has \"" + piece +
                                  "\"; use up to 2^24 lengths of up to 2^29, without thousands "
                                  "separators, as in 32768,512x63 for one of 32768 and 63 of 512");
    }
  }
  return lengths;
}

void require_bound(const std::string& option, std::optional<std::int64_t> bound,
                   const std::vector<std::int64_t>& lengths, std::int64_t even) {
  const std::int64_t longest = lengths.empty() ? even : std::ranges::max(lengths);
  if (!bound || *bound == 0 || *bound >= longest) return;
  throw std::invalid_argument(option + " is " + std::to_string(*bound) + ", but a sequence has " +
                              std::to_string(longest) + "; raise it, or use 0 for no bound");
}

}  // namespace

void AttentionOptions::declare(Options& options) {
  declare_sequences(options);
  options.size("--heads", given_.heads, "Query heads");
  options.size("--kv-heads", kv_heads_, "KV heads, fewer for GQA. Default: --heads");
  options.size("--head-size", given_.head_size, "Elements per head of q and k");
  options.size("--value-size", value_size_, "Elements per head of v. Default: --head-size");
  options.flag("--latent", given_.is_latent, "MLA: v is a view of the first columns of k");
  declare_types(options);
  declare_logits(options);
  options.flag("--lse", given_.has_lse, "Also write each row's log-sum-exp");
  options.flag("--batch-invariant", given_.batch_invariant,
               "Give a sequence the same bits in any batch");
}

void AttentionOptions::declare_sequences(Options& options) {
  options.size("--batch", batches_, "Sequences. Default: as many as have lengths listed, or 1");
  options.size("--queries", given_.queries, "Queries per sequence");
  options.size("--keys", keys_, "Keys per sequence. Default: its queries");
  options.texts("--query-lengths", query_lengths_,
                "Varlen q: each sequence's queries, as in 2048,1x63");
  options.texts("--key-lengths", key_lengths_, "Each sequence's keys, as in 32768,512x63");
  options.size("--max-queries", given_.max_seqlen_q, "max_seqlen_q. Default: the longest");
  options.size("--max-keys", given_.max_seqlen_k, "max_seqlen_k. Default: the longest");
  options.flag("--pack-keys", given_.packs_keys, "Make k and v varlen");
  options.size("--page-size", given_.page_size, "Of a shuffled, paged KV cache; 0 is none");
  options.flag("--heads-first", is_heads_first_, "Store k and v heads first (HND)");
  options.flag("--int64-indices", has_int64_indices_, "For the lengths and the page table");
}

void AttentionOptions::declare_types(Options& options) {
  options.type("--type", given_.type, accepted::attention::input, "Of q");
  options.type("--value-type", given_.value_type, accepted::attention::value,
               "Of v; k has the narrower of the two types. Default: --type, or for int8 bf16 if it "
               "is built");
  options.word("--scale", scale_, scale_names,
               "Of k, and by default of q and v; without pages, perpage is per sequence and head. "
               "Default: pertensor for an 8-bit type");
  options.word("--q-scale", q_scale_, scale_names, "Default: --scale");
  options.word("--v-scale", v_scale_, scale_names, "Default: --scale");
  options.type("--out-type", given_.out_type, accepted::attention::out,
               "Default: --type; for an 8-bit type bf16, or fp32 in a build without it");
}

void AttentionOptions::declare_logits(Options& options) {
  options.flag("--causal", is_causal_,
               "Mask later keys; the last query is aligned with the last key");
  options.flag("--top-left", given_.is_top_left,
               "Align the first query with the first key instead");
  options.size("--window-left", window_left_, "Keys before the diagonal. Default: all");
  options.size("--window-right", window_right_, "Keys after the diagonal. Default: all");
  options.size("--chunk-size", given_.chunk_size, "Chunked attention; 0 is none");
  options.size("--softcap", softcap_, "The soft cap on the logits; 0 is none");
  options.size("--dropout-percent", given_.dropout_percent, "Of the probabilities");
  options.word("--bias", given_.bias_axes, {"k", "bk", "qk", "bqk", "hqk", "bhqk"},
               "Add a bias that varies along these of batch, head, query and key");
  options.type("--bias-type", given_.bias_type, accepted::attention::bias, "Of the bias");
  options.flag("--alibi", has_alibi_, "With a slope for each head");
  options.flag("--sinks", given_.has_sinks, "With a sink logit for each head");
  options.flag("--k-mean", has_k_mean_, "With a mean that was subtracted from the keys");
}

AttentionCase AttentionOptions::problem() const {
  AttentionCase problem = given_;
  problem.kv_heads = kv_heads_.value_or(problem.heads);
  problem.value_size = value_size_.value_or(problem.head_size);
  if (value_size_ == 0 || (problem.is_latent && problem.value_size > problem.head_size)) {
    throw std::invalid_argument("--value-size is " + std::to_string(problem.value_size) +
                                "; use 1 or more, and with --latent at most --head-size");
  }
  complete_sequences(problem);
  complete_types(problem);
  complete_logits(problem);
  return problem;
}

void AttentionOptions::complete_sequences(AttentionCase& problem) const {
  problem.query_lengths = read_lengths("--query-lengths", query_lengths_);
  problem.key_lengths = read_lengths("--key-lengths", key_lengths_);
  problem.keys = keys_.value_or(problem.queries);
  if (!keys_ && key_lengths_.empty()) problem.key_lengths = problem.query_lengths;
  const std::size_t queries = problem.query_lengths.size();
  const std::size_t keys = problem.key_lengths.size();
  if (queries != 0 && keys != 0 && queries != keys) {
    throw std::invalid_argument("--query-lengths lists " + std::to_string(queries) +
                                " sequences, but --key-lengths lists " + std::to_string(keys) +
                                "; make them agree");
  }
  problem.batches = batches_.value_or(1);
  if (batches_ && *batches_ != problem.sequences()) {
    throw std::invalid_argument("--batch is " + std::to_string(*batches_) +
                                ", but the lengths list " + std::to_string(problem.sequences()) +
                                "; give one for each sequence, as in 4096x" +
                                std::to_string(*batches_));
  }
  if (problem.packs_keys && problem.page_size != 0) {
    throw std::invalid_argument("--pack-keys is given with --page-size; leave one out");
  }
  require_bound("--max-queries", problem.max_seqlen_q, problem.query_lengths, problem.queries);
  require_bound("--max-keys", problem.max_seqlen_k, problem.key_lengths, problem.keys);
  if (has_int64_indices_) problem.index_type = DType::int64;
  if (is_heads_first_) problem.placement = reference::Placement::heads_first;
}

void AttentionOptions::complete_types(AttentionCase& problem) const {
  const bool has_bf16 = build_info().dtypes.find("bf16") != std::string_view::npos;
  if (problem.value_type == DType::none) {
    problem.value_type = problem.type == DType::int8 && has_bf16 ? DType::bf16 : problem.type;
  }
  if (problem.is_latent && format_of(problem.type).is_quantized &&
      problem.value_type != problem.type) {
    throw std::invalid_argument("--latent needs k and v of one type; change --type");
  }
  const bool has_codes =
      format_of(problem.type).is_quantized || format_of(problem.value_type).is_quantized;
  const Scaling usual = has_codes ? Scaling::tensor : Scaling::none;
  const Scaling scaling = scale_.empty() ? usual : scaling_named(scale_);
  problem.k_scaling = scaling;
  problem.q_scaling = q_scale_.empty() ? scaling : scaling_named(q_scale_);
  problem.v_scaling = v_scale_.empty() ? scaling : scaling_named(v_scale_);
  if (has_codes && !format_of(problem.type).is_quantized) problem.q_scaling = Scaling::none;
  if (has_codes && !format_of(problem.value_type).is_quantized) problem.v_scaling = Scaling::none;

  if (problem.out_type == DType::none && !format_of(problem.type).is_quantized)
    problem.out_type = problem.type;
  if (problem.out_type == DType::none) problem.out_type = has_bf16 ? DType::bf16 : DType::fp32;
  if (format_of(problem.out_type).is_quantized) problem.out_scaling = Scaling::tensor;
}

void AttentionOptions::complete_logits(AttentionCase& problem) const {
  if (is_causal_) problem.mask = problem.is_top_left ? Mask::top_left : Mask::bottom_right;
  if (window_left_ || window_right_) {
    problem.window = {window_left_.value_or(Window::unbounded),
                      window_right_.value_or(Window::unbounded)};
  }
  problem.softcap = static_cast<float>(softcap_);
  problem.bias_hides = problem.bias_type == DType::boolean;
  if (has_alibi_) problem.alibi = Scaling::head;
  if (has_k_mean_) problem.k_mean = Scaling::head;
}

}  // namespace quantkernels::profiler
