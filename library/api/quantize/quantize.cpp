// Turns the arguments of quantize and dequantize into their problems.
#include "problem/quantize.hpp"

#include <algorithm>

#include "api/core/either.hpp"
#include "api/quantize/checks.hpp"
#include "api/quantize/groupwise.hpp"
#include "api/quantize/layout.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::quantize {
namespace {

RealSource source_of(qk_activation activation, const Argument& input, const Argument& up) {
  if (activation == QK_ACTIVATION_CLAMPED_SWIGLU) {
    fail(Status::unsupported,
         "activation is clamped_swiglu, which only gemm has; choose silu, gelu or gelu_tanh");
  }
  if (activation < QK_ACTIVATION_NONE || activation > QK_ACTIVATION_GELU_TANH) {
    fail(Status::invalid, "activation is {}; use QK_ACTIVATION_NONE, _SILU, _GELU or _GELU_TANH",
         activation);
  }
  if (up.is_present()) {
    if (activation == QK_ACTIVATION_NONE) {
      fail(Status::invalid, "up is given, but activation is none; choose silu, gelu or gelu_tanh");
    }
    require_shape_of(up, input);
    if (up.dtype() != input.dtype()) {
      fail(Status::unsupported, "up is {}, but input is {}; give them one type", up.dtype(),
           input.dtype());
    }
  }
  return {input.data(), up.data(), up.is_present(), static_cast<Activation>(activation)};
}

ScaleSource scale_source_of(const qk_quantize_args& args, const Argument& scales) {
  scales.require_present_if(args.scales_given != 0, "scales_given");
  if (!scales.is_present()) return ScaleSource::none;
  return args.scales_given != 0 ? ScaleSource::given : ScaleSource::computed;
}

void use_scales(MemoryUse& memory, const QuantizedOutput& output, const Argument& scales) {
  if (output.scale_source == ScaleSource::computed) {
    memory.writes({scales});
  } else {
    memory.reads({scales});
  }
}

QuantizedOutput transposed_output(const qk_quantize_args& args, const Argument& input,
                                  const Argument& up, const OperandArgument& output,
                                  const QuantizedOutput& first, MemoryUse& memory) {
  const OperandArgument copy("transposed", args.transposed);
  require_transpose(copy.values, output.values);
  CallAxes axes = CallAxes::transposed(input, copy.values);
  axes.add_up(up);
  memory.writes({copy.values});
  if (!copy.scales.is_present()) {
    axes.add_scales(output);
    const bool is_computed = first.scale_source == ScaleSource::computed;
    return {copy.values.data(), first.scales, is_computed ? ScaleSource::given : first.scale_source,
            axes.as_matrices(), true};
  }
  axes.add_scales(copy, true);
  const QuantizedOutput own{copy.values.data(), static_cast<float*>(copy.scales.data()),
                            scale_source_of(args, copy.scales), axes.as_matrices()};
  use_scales(memory, own, copy.scales);
  return own;
}

struct Quantize {
  using Args = qk_quantize_args;
  using Problem = QuantizeProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    const Argument input("input", args.input);
    const Argument up("up", args.up);
    const Argument cu_seqlens("cu_seqlens", args.cu_seqlens);
    cu_seqlens.require_index_list("[sequences + 1]");
    require_real(input);
    const OperandArgument output("output", args.output, &cu_seqlens);
    output.values.require_type(accepted::quantize::output);
    require_shape_of(output.values, input);
    check_scale_options(args, output);
    const bool is_transposed = is_given("transposed", args.transposed);
    if (is_transposed && cu_seqlens.is_present()) {
      fail(Status::unsupported, "a varlen batch has no transposed copy; leave one of them out");
    }

    Problem problem;
    problem.input_type = input.dtype();
    problem.output_type = output.values.dtype();
    problem.source = source_of(args.activation, input, up);
    problem.hadamard = rotation_of(args.hadamard, input);
    if (problem.hadamard.rotates() && cu_seqlens.is_present() && input.rank() == 1) {
      fail(Status::invalid, "hadamard would mix the tokens of {}; give each token a row",
           input.described());
    }
    problem.cast = cast_options(args.rounding, args.nan_to_zero != 0, problem.output_type);

    CallAxes axes(input, output.values);
    axes.add_up(up);
    axes.add_scales(output);
    axes.add_sequences(output, cu_seqlens);
    QuantizedOutput& first = problem.output_slots[problem.output_count++];
    first = {output.values.data(), static_cast<float*>(output.scales.data()),
             scale_source_of(args, output.scales),
             is_transposed && input.rank() >= 2 ? axes.as_matrices()
                                                : axes.simplified(problem.hadamard.rotates())};
    memory.reads({input, up, cu_seqlens, output.block_offsets});
    memory.writes({output.values});
    use_scales(memory, first, output.scales);
    if (is_transposed) {
      problem.output_slots[problem.output_count++] =
          transposed_output(args, input, up, output, first, memory);
    }
    problem.rule =
        scale_rule(args.max_value, args.pow2 != 0, problem.output_type, problem.computes_scales());
    return problem;
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    const QuantizedOutput& first = problem.outputs().front();
    std::string options = layout_options(first.layout, first.scale_source != ScaleSource::none) +
                          " " + cast_profile_options(problem);
    if (first.scale_source == ScaleSource::given) options += " --scales-given";
    if (problem.rule.pow2) options += " --pow2";
    if (problem.source.activation != Activation::none) {
      options += formatted(" --activation {}", to_string(problem.source.activation));
    }
    if (problem.source.has_up) options += " --up";
    if (problem.output_count == 2) {
      const QuantizedOutput& copy = problem.outputs().back();
      options += " --transposed";
      if (!copy.repeats_first) {
        options += formatted(" --transposed-block {},{}", copy.layout.columns.block,
                             copy.layout.rows.block);
      }
    }
    return options;
  }
};

struct Dequantize {
  using Args = qk_dequantize_args;
  using Problem = DequantizeProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    const Argument cu_seqlens("cu_seqlens", args.cu_seqlens);
    cu_seqlens.require_index_list("[sequences + 1]");
    const OperandArgument input("input", args.input, &cu_seqlens);
    const Argument output("output", args.output);
    input.values.require_type(accepted::dequantize::input);
    require_real(output);
    require_shape_of(output, input.values);
    memory.reads({input.values, input.scales, input.block_offsets, cu_seqlens});
    memory.writes({output});

    CallAxes axes(output, input.values);
    axes.add_scales(input);
    axes.add_sequences(input, cu_seqlens);
    return {.input_type = input.values.dtype(),
            .output_type = output.dtype(),
            .codes = input.values.data(),
            .scales = static_cast<const float*>(input.scales.data()),
            .output = output.data(),
            .layout = axes.simplified()};
  }

  static std::string profile_options(const Args& args, const Problem& problem) {
    const bool has_scales = args.input.scales.dtype != QK_DTYPE_NONE;
    return formatted("{} --type {} --out-type {}", layout_options(problem.layout, has_scales),
                     problem.input_type, problem.output_type);
  }
};

using AnyQuantize = Either<GroupwiseQuantize, Quantize>;
using AnyDequantize = Either<GroupwiseDequantize, Dequantize>;

}  // namespace
}  // namespace quantkernels::api::quantize

QK_DEFINE_ENTRY_POINTS(quantize, quantize::AnyQuantize)
QK_DEFINE_ENTRY_POINTS(dequantize, quantize::AnyDequantize)
