// append_kv, quantize_heads and merge_attention.
#include <optional>

#include "reference/append_kv.hpp"
#include "reference/merge_attention.hpp"
#include "reference/quantize_heads.hpp"
#include "trial_operation.hpp"

namespace quantkernels::profiler {
namespace {

class AppendKv : public TrialOperation<reference::AppendTrial, reference::AppendCase> {
 public:
  void declare(Options& options) override {
    problem.tokens = 8192;
    problem.kv_heads = 8;
    problem.page_size = 16;
    problem.skips_tokens = false;
    options.size("--tokens", problem.tokens, "New tokens");
    options.size("--heads", problem.heads, "Of q; 0 leaves it out");
    options.size("--kv-heads", problem.kv_heads, "Of k and v");
    options.size("--head-size", problem.head_size, "Of q and k");
    options.size("--value-size", problem.value_size, "Of v; 0 leaves it out");
    options.size("--page-size", problem.page_size, "Tokens in a page");
    options.type("--type", problem.type, accepted::append_kv::input, "Of q, k and v");
    options.type("--cache-type", problem.key_type, accepted::append_kv::cache,
                 "Of the KV cache, and of q afterwards");
    options.size("--rotary-pairs", problem.pairs, "Pairs of columns that RoPE rotates");
    options.size("--rotary-axes", problem.axes, "Of multimodal RoPE's positions; 0 is plain RoPE");
    options.flag("--interleaved", problem.is_interleaved, "RoPE pairs adjacent columns");
    options.flag("--hadamard", problem.hadamard, "Hadamard-rotate q and k");
    options.flag("--smoothing", problem.has_smoothing, "Smooth the channels of q and k");
    options.flag("--token-scales", has_token_scales_, "Compute a scale per token and head");
  }

  void complete() override {
    if (problem.page_size == 0) throw std::invalid_argument("--page-size is 0; use 1 or more");
    problem.value_type = problem.query_type = problem.key_type;
    if (has_token_scales_) problem.cache_block = {1, 1, 1, 0};
  }

  std::string summary() const override {
    return joined({problem.tokens, problem.kv_heads, problem.head_size}) + " " +
           std::string(to_string(problem.type)) + " into " +
           std::string(to_string(problem.key_type));
  }

  Work work() const override {
    const std::int64_t columns = (problem.heads + problem.kv_heads) * problem.head_size +
                                 problem.kv_heads * problem.value_size;
    return Work::bytes(static_cast<double>(problem.tokens * columns) *
                       (size_of(problem.type) + size_of(problem.key_type)));
  }

 private:
  bool has_token_scales_ = false;
};

class QuantizeHeads : public TrialOperation<reference::HeadsTrial, reference::HeadsCase> {
 public:
  void declare(Options& options) override {
    problem.batches = 1;
    problem.tokens = 4096;
    problem.heads = 8;
    problem.hadamard = false;
    options.size("--batch", problem.batches, "Sequences");
    options.size("--tokens", problem.tokens, "In each sequence");
    options.size("--heads", problem.heads, "Heads");
    options.size("--head-size", problem.size, "Columns in a head");
    options.type("--type", problem.type, accepted::quantize_heads::input, "Of the input");
    options.type("--out-type", problem.codes, accepted::quantize_heads::codes, "Of the output");
    options.word("--scale", scale_, {"pertoken", "blockscale", "perhead"},
                 "What each scale covers");
    options.flag("--hadamard", problem.hadamard, "Hadamard-rotate each row");
    options.flag("--remove-mean", problem.has_mean, "Subtract each sequence's mean");
    options.flag("--channel-factors", has_factors_, "Multiply each channel by its own factor");
  }

  void complete() override {
    problem.block = {1, scale_ == "pertoken" ? 1 : scale_ == "blockscale" ? 128 : 0, 1, 0};
    if (has_factors_) problem.factor_rows = problem.heads;
  }

  std::string summary() const override {
    return joined(shape()) + " " + std::string(to_string(problem.type)) + " to " +
           std::string(to_string(problem.codes)) + ", " + scale_;
  }

  Work work() const override {
    return Work::bytes(static_cast<double>(shape().product()) * (size_of(problem.type) + 1));
  }

 private:
  Dims shape() const { return {problem.batches, problem.tokens, problem.heads, problem.size}; }

  std::string scale_ = "blockscale";
  bool has_factors_ = false;
};

class MergeAttention : public TrialOperation<reference::MergeTrial, reference::MergeCase> {
 public:
  void declare(Options& options) override {
    problem.parts = 2;
    problem.batches = 0;
    problem.tokens = 4096;
    problem.heads = 32;
    problem.out_type = problem.type;
    options.size("--parts", problem.parts, "Results to merge");
    options.size("--tokens", problem.tokens, "Queries in all");
    options.size("--heads", problem.heads, "Heads");
    options.size("--value-size", problem.size, "Columns in a head");
    options.type("--type", problem.type, accepted::merge_attention::input, "Of the parts");
    options.type("--out-type", problem.out_type, accepted::merge_attention::input, "Of the result");
  }

  std::string summary() const override {
    return std::to_string(problem.parts) + " parts of " + joined(shape()) + " " +
           std::string(to_string(problem.type));
  }

  Work work() const override {
    const std::int64_t bytes = problem.parts * size_of(problem.type) + size_of(problem.out_type);
    return Work::bytes(static_cast<double>(shape().product()) * static_cast<double>(bytes));
  }

 private:
  Dims shape() const { return {problem.tokens, problem.heads, problem.size}; }
};

const Registration<AppendKv> append("append_kv", "Appending to a KV cache, with RoPE");
const Registration<QuantizeHeads> heads("quantize_heads", "Quantising queries or keys, rotated");
const Registration<MergeAttention> merge("merge_attention", "Combining partial attention");

}  // namespace
}  // namespace quantkernels::profiler
