// Turns the arguments of quant_max and update_multipliers into their problems.
#include "quantkernels/delayed_scaling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "api/core/operation.hpp"
#include "api/quantize/checks.hpp"
#include "api/quantize/layout.hpp"
#include "base/messages.hpp"
#include "problem/quantize.hpp"
#include "problem/update_multipliers.hpp"

namespace quantkernels::api::quantize {
namespace {

// Low enough that no multiplier underflows to zero.
constexpr int max_margin = 16;

void require_one_value(const Argument& tensor, std::initializer_list<DType> types) {
  tensor.require_present();
  tensor.require_type(types);
  if (std::ranges::all_of(tensor.shape(), [](std::int64_t size) { return size == 1; })) return;
  fail(Status::invalid, "{} has shape {}, but must hold one value", tensor.name(),
       listed(tensor.shape()));
}

struct QuantMax {
  using Args = qk_quant_max_args;
  using Problem = QuantMaxProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    require_zero("reserved", args.reserved);
    const Argument input("input", args.input);
    const Argument multiplier("multiplier", args.multiplier);
    const Argument output("output", args.output);
    const Argument amax("amax", args.amax);
    const Argument scale("scale", args.scale);
    const Argument transposed("transposed", args.transposed);
    require_real(input);
    require_codes(output);
    require_shape_of(output, input);
    require_one_value(multiplier, {DType::fp32});
    if (input.dtype() == DType::fp32) {
      require_one_value(amax, {DType::fp32});
    } else {
      require_one_value(amax, {DType::fp32, input.dtype()});
    }
    if (scale.is_present()) require_one_value(scale, {DType::fp32});
    if (transposed.is_present()) require_transpose(transposed, output);
    memory.reads({input, multiplier});
    memory.writes({output, amax, scale, transposed});

    Problem problem;
    problem.input_type = input.dtype();
    problem.output_type = output.dtype();
    problem.source.input = input.data();
    problem.cast = cast_options(args.rounding, args.nan_to_zero != 0, output.dtype());
    problem.scalars = {.multiplier = static_cast<const float*>(multiplier.data()),
                       .amax = amax.data(),
                       .amax_type = amax.dtype(),
                       .accumulates = args.accumulate_amax != 0,
                       .scale = static_cast<float*>(scale.data())};
    const auto add = [&](const Argument& codes, const BlockLayout& layout) {
      const bool is_copy = problem.output_count > 0;
      problem.output_slots[problem.output_count++] = {codes.data(), nullptr,
                                                      ScaleSource::multiplier, layout, is_copy};
    };
    if (transposed.is_present()) {
      add(output, CallAxes(input, output).as_matrices());
      add(transposed, CallAxes::transposed(input, transposed).as_matrices());
    } else {
      add(output, CallAxes(input, output).simplified());
    }
    return problem;
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    return formatted("{} {}{}{}", layout_options(problem.layout(), false),
                     cast_profile_options(problem),
                     problem.output_count == 2 ? " --transposed" : "",
                     problem.scalars.accumulates ? " --accumulate-amax" : "");
  }
};

StridedFloats one_per_tensor(const Argument& values, const Argument& history) {
  if (!values.is_present()) return {nullptr, 0};
  values.require_type({DType::fp32});
  values.require_shape(history.shape().first(1), "one value for each row of history");
  return {static_cast<float*>(values.data()), values.stride(0)};
}

struct UpdateMultipliers {
  using Args = qk_update_multipliers_args;
  using Problem = UpdateMultipliersProblem;

  static Problem validate(const Args& args, MemoryUse& memory) {
    const Argument history("history", args.history);
    const Argument multipliers("multipliers", args.multipliers);
    const Argument max_values("max_values", args.max_values);
    const Argument scales("scales", args.scales);
    history.require_present();
    history.require_rank(2, "[tensors, length]");
    history.require_type({DType::fp32});
    if (history.size(1) == 0) {
      fail(Status::invalid, "{} has no room for an amax; use a length of at least 1",
           history.described());
    }
    multipliers.require_present();
    const auto format = static_cast<DType>(args.dtype);
    if (!format_of(format).is_quantized || is_four_bit(format)) {
      fail(Status::invalid, "dtype is {}; use the 8-bit type that the tensors are cast to", format);
    }
    if (args.margin < -max_margin || args.margin > max_margin) {
      fail(Status::invalid, "margin is {}; use {} to {}", args.margin, -max_margin, max_margin);
    }
    memory.reads({max_values});
    memory.writes({history, multipliers, scales});
    return {
        .format = format,
        .tensors = history.size(0),
        .length = history.size(1),
        .newest_entries = {static_cast<float*>(history.data()), history.stride(0)},
        .entry_stride = history.stride(1),
        .multipliers = one_per_tensor(multipliers, history),
        .max_values = one_per_tensor(max_values, history),
        .scales = one_per_tensor(scales, history),
        .factor = std::ldexp(max_values.is_present() ? 1.0F : largest_value(format), -args.margin)};
  }

  static std::string profile_options(const Args& /*args*/, const Problem& problem) {
    return formatted("--tensors {} --length {} --type {}", problem.tensors, problem.length,
                     problem.format);
  }
};

}  // namespace
}  // namespace quantkernels::api::quantize

QK_DEFINE_ENTRY_POINTS(quant_max, quantize::QuantMax)
QK_DEFINE_ENTRY_POINTS(update_multipliers, quantize::UpdateMultipliers)
