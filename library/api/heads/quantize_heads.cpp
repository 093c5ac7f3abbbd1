// Turns quantize_heads' arguments into a QuantizeHeadsProblem.
#include "quantkernels/quantize_heads.h"

#include <array>

#include "api/core/operation.hpp"
#include "api/heads/output.hpp"
#include "base/messages.hpp"
#include "problem/quantize_heads.hpp"

namespace quantkernels::api::heads {
namespace {

void check_input(const HeadArgument& input, const Argument& cu_seqlens) {
  input.tensor().require_type(accepted::quantize_heads::input);
  if (input.head_size() < 1 || input.head_size() > QuantizeHeadsProblem::max_size) {
    fail(Status::unsupported, "{} has head size {}; use 1 to {}", input.tensor().described(),
         input.head_size(), QuantizeHeadsProblem::max_size);
  }
  if (cu_seqlens.is_present() && cu_seqlens.is_empty()) {
    fail(Status::invalid, "cu_seqlens is empty; give each sequence's start, and then the end");
  }
}

void add_scales(const OperandArgument& output, const HeadArgument& values, bool are_given,
                QuantizeHeadsProblem& problem) {
  problem.output = head_output(output, values, false);
  const std::int64_t block = output.block[values.token_axis()];
  problem.reach = block == 1                       ? ScaleReach::token
                  : block == attention_scale_block ? ScaleReach::tile
                                                   : ScaleReach::sequence;
  if (output.block_offsets.is_present()) {
    fail(Status::unsupported, "output has block_offsets; leave them out");
  }
  if (are_given) return output.scales.require_present();
  if (!output.scales.is_present()) return;
  if (problem.reach == ScaleReach::sequence) {
    problem.computes_wide_scales = !output.scales.is_empty();
    problem.scale_batches = problem.output.scales.batch_stride != 0 ? problem.batches : 1;
    problem.scale_heads = problem.output.scales.head_stride != 0 ? problem.heads : 1;
  } else if (has_own_scales(output, values, block)) {
    problem.output.computes_scales = true;
  } else {
    fail(Status::unsupported, "output.block is {}; give each batch entry and head its own scales",
         listed(output.block));
  }
}

struct QuantizeHeads {
  using Args = qk_quantize_heads_args;
  using Problem = QuantizeHeadsProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    require_zero("reserved", args.reserved);
    const Argument input("input", args.input);
    const Argument mean("mean", args.mean);
    const Argument cu_seqlens("cu_seqlens", args.cu_seqlens);
    const bool is_varlen = cu_seqlens.is_present();
    const std::string_view axes = is_varlen ? "[tokens, heads, head size] of a varlen batch"
                                            : "[batch, tokens, heads, head size]";
    input.require_present();
    const HeadArgument rows(input, is_varlen, axes);
    Problem problem{};
    problem.cu_seqlens = indices_of(cu_seqlens, 1, "[batch + 1]");
    check_input(rows, cu_seqlens);
    const OperandArgument output("output", args.output,
                                 args.output.block[0] == 1 ? nullptr : &cu_seqlens);
    output.values.require_shape(input.shape(), "input");
    output.values.require_type(accepted::quantize_heads::codes);

    problem.input_type = input.dtype();
    problem.codes_type = output.values.dtype();
    problem.batches = is_varlen ? static_cast<int>(cu_seqlens.size(0)) - 1 : rows.batches();
    problem.tokens = rows.tokens();
    problem.heads = rows.heads();
    problem.size = rows.head_size();
    problem.input = rows.view();
    if (args.hadamard != 0) problem.hadamard = Hadamard::for_size(problem.size);
    add_scales(output, HeadArgument(output.values, is_varlen, axes), args.scales_given != 0,
               problem);

    problem.mean = mean_of(mean, "batch", problem.batches, problem.heads, problem.size);
    mean.require_present_if(args.mean_given != 0, "mean_given");
    problem.computes_mean = mean.is_present() && args.mean_given == 0;
    if (problem.computes_mean && mean.size(0) != problem.batches) {
      fail(Status::invalid, "{} is shared by {} sequences; give each its own, or set mean_given",
           mean.described(), problem.batches);
    }
    const Argument factors("channel_factors", args.channel_factors);
    problem.factors = channel_factors_of(factors, problem.heads, problem.size);
    memory.reads({input, cu_seqlens, factors});
    memory.writes({output.values});
    memory.uses(output.scales, args.scales_given == 0);
    memory.uses(mean, problem.computes_mean);
    return problem;
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    const bool is_varlen = problem.cu_seqlens.is_present();
    constexpr std::array reaches{"pertoken", "blockscale", "perhead"};
    return formatted(
        "--batch {} --tokens {} --heads {} --head-size {} --type {} --out-type {} --scale {}{}{}{}",
        is_varlen ? 1 : problem.batches, problem.tokens, problem.heads, problem.size,
        problem.input_type, problem.codes_type, reaches.at(static_cast<int>(problem.reach)),
        problem.hadamard.rotates() ? " --hadamard" : "",
        problem.mean.is_present ? " --remove-mean" : "",
        problem.factors.is_present() ? " --channel-factors" : "");
  }
};

}  // namespace
}  // namespace quantkernels::api::heads

QK_DEFINE_ENTRY_POINTS(quantize_heads, heads::QuantizeHeads)
