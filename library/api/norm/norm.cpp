// Turns the arguments of norm and norm_backward into their problems.
#include "problem/norm.hpp"

#include <array>
#include <cmath>

#include "api/core/operation.hpp"
#include "api/norm/checks.hpp"
#include "api/quantize/checks.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::norm {
namespace {

double eps_of(const qk_norm_args& args) {
  if (args.has_eps == 0 && args.eps != 0) {
    fail(Status::invalid, "eps is {}, but has_eps is 0; set it to 1", args.eps);
  }
  if (args.has_eps == 0) return args.kind == QK_NORM_RMS ? 1e-6 : 1e-5;
  if (!std::isfinite(args.eps) || args.eps < 0) {
    fail(Status::invalid, "eps is {}; use a finite number from 0 up", args.eps);
  }
  return args.eps;
}

void check_output_type(const OperandArgument& output, DType input) {
  output.values.require_type(input, accepted::norm::codes);
  output.require_scales_if_integer();
  if (output.values.dtype() != input) return output.values.require_built_type();
  if (output.scales.is_present()) {
    fail(Status::invalid, "output has scales, but is {}; use an 8-bit type, or leave them out",
         input);
  }
}

/// A row is finished in one pass, so no computed scale can depend on another row.
void check_block(const OperandArgument& output, bool is_given) {
  const int last = output.values.rank() - 1;
  for (int axis = 0; axis <= last; ++axis) {
    const std::int64_t block = output.block[axis];
    const std::int64_t size = output.values.size(axis);
    const bool spans = block == 0 || block >= size;
    const bool fits = axis == last ? spans || block == NormProblem::scale_block
                                   : block == 1 || (spans && (is_given || size <= 1));
    if (fits) continue;
    fail(Status::unsupported,
         "{} has block {}; use 1{} along the leading axes, and 0 or {} along the last{}",
         output.values.described(), listed(output.block), is_given ? " or 0" : "",
         NormProblem::scale_block, is_given ? "" : ", or give the scales");
  }
}

void add_scales(NormProblem& problem, const qk_norm_args& args, const NormInput& input,
                const OperandArgument& output, MemoryUse& memory) {
  const Argument& scales = output.scales;
  const bool is_given = args.scales_given != 0;
  problem.rule = quantize::scale_rule(args.max_value, args.pow2 != 0, problem.output_type,
                                      scales.is_present() && !is_given);
  scales.require_present_if(is_given, "scales_given");
  if (!scales.is_present()) return;
  check_block(output, is_given);
  if (scales.is_empty()) return;
  problem.scale_source = is_given ? NormScales::given : NormScales::computed;
  problem.has_block_scales = output.block.back() != 0 && output.block.back() < problem.width;
  problem.block_stride = scales.stride(input.leading_axes());
  problem.scales = input.rows_of(scales);
  if (is_given) return memory.reads({scales});
  memory.writes({scales});
}

void add_amax(NormProblem& problem, const qk_norm_args& args, MemoryUse& memory) {
  const Argument amax("amax", args.amax);
  problem.accumulates_amax = args.accumulate_amax != 0;
  amax.require_present_if(problem.accumulates_amax, "accumulate_amax");
  if (!amax.is_present()) return;
  amax.require_type({DType::fp32});
  if (amax.span_bytes() != sizeof(float)) {
    amax.require_shape(std::array<std::int64_t, 1>{1}, "a single number");
  }
  memory.writes({amax});
  problem.has_amax = true;
  problem.amax = static_cast<float*>(amax.data());
}

void add_rotation(NormProblem& problem, const qk_norm_args& args, const NormInput& input) {
  problem.hadamard = quantize::rotation_of(args.hadamard, input.argument());
  if (!problem.hadamard.rotates()) return;
  if (!problem.is_quantized()) {
    fail(Status::unsupported,
         "hadamard is set, but output is {}; use an 8-bit type, or leave it out",
         problem.output_type);
  }
  if (problem.type == DType::fp64) {
    fail(Status::unsupported, "hadamard is set, but input is fp64; use fp32, fp16 or bf16");
  }
}

struct Norm {
  using Args = qk_norm_args;
  using Problem = NormProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    const NormInput input(args.input);
    const Argument input_bias("input_bias", args.input_bias);
    const Argument residual("residual", args.residual);
    const Argument bias("bias", args.bias);
    const OperandArgument output("output", args.output);
    const Argument sum("sum", args.sum);
    const Argument mean("mean", args.mean);

    Problem problem;
    static_cast<NormRows&>(problem) = input.common(args, memory);
    refuse_for_rms(problem, {bias, mean});
    check_output_type(output, problem.type);
    problem.eps = eps_of(args);
    problem.input_bias = input.vector(input_bias);
    problem.bias = input.vector(bias);
    problem.residual = input.alike(residual);
    problem.sum = input.alike(sum);
    problem.output = input.matrix(output.values);
    problem.output_type = output.values.dtype();
    memory.reads({input_bias, bias});
    memory.writes({mean, Argument("rstd", args.rstd)});
    use_in_place(memory, {input.argument(), residual}, {output.values, sum});
    add_scales(problem, args, input, output, memory);
    add_amax(problem, args, memory);
    add_rotation(problem, args, input);
    return problem;
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    std::string options =
        norm_profile_options(
            problem, {problem.weight, problem.bias, problem.input_bias, problem.smoothing}) +
        flag_option(problem.bias.is_present, "bias") +
        flag_option(problem.input_bias.is_present, "input-bias") +
        flag_option(problem.residual.is_present, "residual") +
        flag_option(problem.sum.is_present, "sum") +
        flag_option(problem.rstd.is_present, "statistics") + flag_option(problem.has_amax, "amax");
    if (problem.is_quantized()) options += formatted(" --out-type {}", problem.output_type);
    if (problem.scale_source == NormScales::none) return options;
    return options +
           formatted(" --block 1,{}", problem.has_block_scales ? Problem::scale_block : 0) +
           flag_option(problem.scale_source == NormScales::given, "scales-given") +
           flag_option(problem.rule.pow2, "pow2");
  }
};

struct NormBackward {
  using Args = qk_norm_backward_args;
  using Problem = NormBackwardProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    require_zero("reserved", args.reserved);
    const NormInput input(args.input);
    const Argument mean("mean", args.mean);
    const Argument rstd("rstd", args.rstd);
    const Argument grad_output("grad_output", args.grad_output);
    const Argument grad_sum("grad_sum", args.grad_sum);
    const Argument grad_input("grad_input", args.grad_input);
    const Argument grad_residual("grad_residual", args.grad_residual);
    const Argument grad_weight("grad_weight", args.grad_weight);
    const Argument grad_bias("grad_bias", args.grad_bias);
    const Argument grad_input_bias("grad_input_bias", args.grad_input_bias);

    Problem problem;
    static_cast<NormRows&>(problem) = input.common(args, memory);
    refuse_for_rms(problem, {mean, grad_bias});
    if (!problem.is_rms) mean.require_present();
    rstd.require_present();
    grad_output.require_present();
    problem.grad_output = input.alike(grad_output);
    problem.grad_sum = input.alike(grad_sum);
    problem.grad_input = input.alike(grad_input);
    problem.grad_residual = input.alike(grad_residual);
    problem.grad_weight = input.vector(grad_weight);
    problem.grad_bias = input.vector(grad_bias);
    problem.grad_input_bias = input.vector(grad_input_bias);
    memory.reads({input.argument(), mean, rstd});
    memory.writes({grad_weight, grad_bias, grad_input_bias});
    use_in_place(memory, {grad_output, grad_sum}, {grad_input, grad_residual});
    return problem;
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    return norm_profile_options(problem, {problem.weight, problem.smoothing, problem.grad_weight,
                                          problem.grad_bias, problem.grad_input_bias}) +
           flag_option(problem.grad_bias.is_present, "bias") +
           flag_option(problem.grad_input_bias.is_present, "input-bias") +
           flag_option(problem.grad_residual.is_present, "residual") +
           flag_option(problem.grad_sum.is_present, "sum") +
           flag_option(!problem.grad_input.is_present, "leave-out grad_input") +
           flag_option(problem.weight.is_present && !problem.grad_weight.is_present,
                       "leave-out grad_weight");
  }
};

}  // namespace
}  // namespace quantkernels::api::norm

QK_DEFINE_ENTRY_POINTS(norm, norm::Norm)
QK_DEFINE_ENTRY_POINTS(norm_backward, norm::NormBackward)
