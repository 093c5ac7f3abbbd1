// route and moe.
#include "reference/moe.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "reference/route.hpp"
#include "trial_operation.hpp"

namespace quantkernels::profiler {
namespace {

class Route : public TrialOperation<reference::RouteTrial, reference::RouteCase> {
 public:
  void declare(Options& options) override {
    problem.tokens = 4096;
    problem.experts = 128;
    problem.top_k = 8;
    options.size("--tokens", problem.tokens, "Rows of logits");
    options.size("--experts", problem.experts, "Columns of logits");
    options.size("--top-k", problem.top_k, "Experts that a token chooses");
    options.type("--type", problem.type, accepted::route::input, "Of the logits");
    options.word("--scoring", scoring_, {"softmax", "sigmoid"}, "How logits become scores");
    options.flag("--renormalize", problem.renormalize, "Divide a token's weights by their sum");
    options.flag("--bias", problem.has_bias, "Add a bias to the scores for the choice");
    options.size("--groups", problem.groups, "Of experts, as in DeepSeek; 0 for none");
    options.size("--top-groups", problem.top_groups, "Groups that a token chooses from");
  }

  void complete() override { problem.scoring = named<Scoring>(scoring_); }

  std::string summary() const override {
    return std::to_string(problem.tokens) + " tokens, top " + std::to_string(problem.top_k) +
           " of " + std::to_string(problem.experts) + ", " + std::string(to_string(problem.type)) +
           " " + scoring_;
  }

  Work work() const override {
    const std::int64_t bytes = problem.experts * size_of(problem.type) + problem.top_k * 8;
    return Work::bytes(static_cast<double>(problem.tokens) * static_cast<double>(bytes));
  }

 private:
  std::string scoring_ = "softmax";
};

class Moe : public TrialOperation<reference::MoeTrial, reference::MoeCase> {
 public:
  void declare(Options& options) override {
    problem.tokens = 1024;
    problem.experts = 32;
    problem.top_k = 8;
    problem.hidden = 1024;
    problem.intermediate = 512;
    problem.weight_type = problem.out_type = DType::none;
    options.size("--tokens", problem.tokens, "Rows of x, routed unevenly");
    options.size("--experts", problem.experts, "E");
    options.size("--top-k", problem.top_k, "Experts for each token");
    options.size("--hidden", problem.hidden, "H");
    options.size("--intermediate", problem.intermediate, "I");
    options.type("--type", problem.type, accepted::moe::input, "Of x");
    options.sizes("--block", problem.block, "Of x's scales. Default for an 8-bit x: 1,128");
    options.type("--weight-type", problem.weight_type, accepted::gemm::b, "Default: --type");
    options.sizes("--weight-block", problem.weight_block,
                  "Of a matrix's scales. Default: 128,128 for 8 bits, and 1,128 for 4");
    options.type("--scale-type", problem.scale_type, accepted::gemm::scales, "Of the scales");
    options.flag("--zero-points", problem.has_zero_points, "Give int4 or int8 weights zero points");
    options.type("--out-type", problem.out_type, accepted::moe::out,
                 "Default: --type; for an 8-bit type bf16, or fp32 in a build without it");
    options.flag("--bias", problem.has_bias, "Add biases");
    options.word("--activation", activation_,
                 {"none", "silu", "gelu", "gelu_tanh", "clamped_swiglu"}, "Between the GEMMs");
    options.word("--gate", gate_, {"none", "first", "interleaved"}, "Where the gate rows lie");
    options.size("--hadamard", problem.hadamard, "The order of the intermediate's rotation, or 0");
    options.flag("--fast-accumulate", problem.fast_accumulate, "Skip FP8 accumulator promotion");
    options.flag("--batch-invariant", problem.batch_invariant,
                 "Make each token's bits independent of the others");
  }

  void complete() override {
    const bool is_quantized = format_of(problem.type).is_quantized;
    if (problem.weight_type == DType::none) problem.weight_type = problem.type;
    if (problem.out_type == DType::none) {
      const bool has_bf16 = usual_real_type() == DType::bf16;
      problem.out_type = !is_quantized ? problem.type : has_bf16 ? DType::bf16 : DType::fp32;
    }
    if (is_quantized && problem.block.size() == 0) problem.block = {1, 128};
    if (format_of(problem.weight_type).is_quantized && problem.weight_block.size() == 0) {
      problem.weight_block = {is_four_bit(problem.weight_type) ? 1 : 128, 128};
    }
    for (const Dims& block : {problem.block, problem.weight_block}) {
      if (block.size() != 0 && block.size() != 2) {
        throw std::invalid_argument("a block is " + joined(block) + "; give two sizes, as 1,128");
      }
    }
    problem.activation = named<Activation>(activation_);
    problem.gate = named<GateLayout>(gate_);
  }

  std::string summary() const override {
    return std::to_string(problem.tokens) + " tokens, top " + std::to_string(problem.top_k) +
           " of " + joined({problem.experts, problem.hidden, problem.intermediate}) + ", " +
           std::string(to_string(problem.type)) + " by " +
           std::string(to_string(problem.weight_type)) + " to " +
           std::string(to_string(problem.out_type));
  }

  /// The traffic is that of the weights, for as many experts as even routing would reach.
  Work work() const override {
    const double matrices = problem.gate == GateLayout::none ? 2 : 3;
    const double weights = matrices * problem.hidden * problem.intermediate;
    const double tokens = problem.tokens;
    const double experts = std::max<std::int64_t>(problem.experts, 1);
    const double unused = std::pow(1 - std::min(problem.top_k / experts, 1.0), tokens);
    Work work = Work::flops(2 * tokens * problem.top_k * weights);
    work.traffic = experts * (1 - unused) * weights * format_of(problem.weight_type).bits / 8;
    return work;
  }

  void prepare(Coverage coverage) override {
    if (coverage != Coverage::all) problem.checked_tokens = 16;
    TrialOperation::prepare(coverage);
  }

 private:
  std::string activation_ = "silu";
  std::string gate_ = "first";
};

const Registration<Route> route("route", "Choosing each token's experts");
const Registration<Moe> moe("moe", "A mixture-of-experts layer");

}  // namespace
}  // namespace quantkernels::profiler
