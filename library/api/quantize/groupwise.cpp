#include "api/quantize/groupwise.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "api/quantize/checks.hpp"
#include "base/integers.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::quantize {
namespace {

bool is_groupwise(std::string_view name, const qk_operand& operand) {
  if (is_four_bit(static_cast<DType>(operand.values.dtype))) return true;
  if (operand.scales.dtype != QK_DTYPE_NONE && operand.scales.dtype != QK_DTYPE_FP32) return true;
  if (operand.extension == nullptr) return false;
  const qk_operand_extension& extension = extension_of(name, operand);
  return extension.zero_points.dtype != QK_DTYPE_NONE ||
         extension.tensor_scale.dtype != QK_DTYPE_NONE;
}

/// What makes an operand groupwise, for messages.
std::string peculiarity_of(const OperandArgument& operand) {
  const auto& [values, scales, block_offsets, zero_points, tensor_scale, block, is_interleaved] =
      operand;
  if (is_four_bit(values.dtype())) return formatted("{} is {}", values.name(), values.dtype());
  if (scales.dtype() != DType::fp32) return formatted("{} is {}", scales.name(), scales.dtype());
  return (zero_points.is_present() ? zero_points : tensor_scale).name() + " is given";
}

void refuse_if(bool is_set, std::string_view option, const OperandArgument& operand) {
  if (!is_set) return;
  fail(Status::unsupported, "{} needs 8-bit codes with fp32 scales alone, but {}; leave it out",
       option, peculiarity_of(operand));
}

OperandArgument groupwise_operand(std::string_view name, const qk_operand& given,
                                  const qk_tensor& cu_seqlens, Extension extension) {
  if (Argument("cu_seqlens", cu_seqlens).is_present()) {
    fail(Status::unsupported,
         "cu_seqlens needs 8-bit codes with fp32 scales alone, which {} does not have; leave it "
         "out, since blocks within a row never cross a sequence",
         name);
  }
  const OperandArgument operand(name, given, nullptr, accepted::quantize::scales, extension);
  const DType codes = operand.values.dtype();
  operand.values.require_type(accepted::quantize::output);
  if (std::ranges::count(accepted::quantize::groupwise, codes) == 0) {
    fail(Status::unsupported, "{}, but {} takes fp32 scales alone; use those, or one of {}",
         peculiarity_of(operand), codes, fmt::join(accepted::quantize::groupwise, ", "));
  }
  return operand;
}

GroupedAxis grouped_axis(const Argument& real, const OperandArgument& operand, int axis) {
  if (axis < 0) return {};
  const std::int64_t size = real.size(axis);
  const std::int64_t whole = std::max<std::int64_t>(size, 1);
  const std::int64_t block = operand.block[axis];
  return {.size = size,
          .blocks = block == 0 ? 1 : ceil_div(size, block),
          .by_size = Divisor(whole),
          .block = Divisor(block == 0 ? whole : std::min(block, whole)),
          .strides = {real.stride(axis), operand.values.stride(axis), operand.scales.stride(axis),
                      operand.zero_points.stride(axis), operand.tensor_scale.stride(axis)}};
}

/// Whether `outer` only continues `inner`, with a scale for each index of both.
bool continues(const GroupedAxis& inner, const GroupedAxis& outer) {
  return inner.block.value() == 1 && outer.block.value() == 1 &&
         GroupOffsets().advanced(inner.strides, inner.size, inner.size) == outer.strides;
}

GroupLayout group_layout(const Argument& real, const OperandArgument& operand) {
  GroupLayout layout;
  layout.columns = grouped_axis(real, operand, real.rank() - 1);
  layout.rows = grouped_axis(real, operand, real.rank() - 2);
  for (int axis = real.rank() - 3; axis >= 0; --axis) {
    const GroupedAxis outer = grouped_axis(real, operand, axis);
    layout.matrices *= outer.size;
    if (outer.size <= 1) continue;
    if (layout.batch_rank > 0 && continues(layout.batch[layout.batch_rank - 1], outer)) {
      GroupedAxis& inner = layout.batch[layout.batch_rank - 1];
      inner.blocks = inner.size *= outer.size;
      inner.by_size = Divisor(inner.size);
    } else {
      layout.batch[layout.batch_rank++] = outer;
    }
  }
  return layout;
}

GroupScales group_scales(const OperandArgument& operand) {
  return {{operand.scales.data(), operand.scales.dtype()},
          static_cast<std::int8_t*>(operand.zero_points.data()),
          static_cast<float*>(operand.tensor_scale.data())};
}

void check_groups(const OperandArgument& output, const GroupLayout& layout, bool is_computed) {
  const Argument& values = output.values;
  if (is_four_bit(values.dtype()) && layout.columns.size > 0 &&
      layout.columns.block.value() % 2 != 0) {
    fail(Status::unsupported, "output.block is {}, but {} has two to a byte; make the last even",
         listed(output.block), values.dtype());
  }
  for (int axis = 0; is_computed && axis < values.rank() - 1; ++axis) {
    const std::int64_t size = values.size(axis);
    const std::int64_t block = output.block[axis];
    if ((block == 0 ? 1 : ceil_div(size, block)) == size) continue;
    fail(Status::unsupported,
         "output.block is {}, but {}, so computed scales need blocks within a row; use 1 on all "
         "but the last axis, or give the scales",
         listed(output.block), peculiarity_of(output));
  }
}

bool rounds_down(const qk_quantize_args& args) {
  return args.scale_rounding == QK_SCALE_ROUNDING_FLOOR;
}

GroupRule group_rule(const qk_quantize_args& args, const OperandArgument& output) {
  const float largest = largest_value(output.values.dtype());
  const bool is_asymmetric = output.zero_points.is_present();
  if (!rounds_down(args)) {
    return {.target = is_asymmetric ? 2 * largest + 1 : largest, .is_asymmetric = is_asymmetric};
  }
  if (is_asymmetric) {
    fail(Status::unsupported, "scale_rounding is floor, which has no zero points; leave one out");
  }
  return {.target = static_cast<float>(std::bit_floor(static_cast<unsigned>(largest)))};
}

/// What both operations say of the operand, for qk-profile.
std::string operand_options(const qk_operand& operand, const GroupLayout& layout) {
  const bool is_stack = layout.matrices != 1;
  std::string options =
      formatted("--shape {}{},{}", is_stack ? formatted("{},", layout.matrices) : "",
                layout.rows.size, layout.columns.size);
  if (operand.scales.dtype == QK_DTYPE_NONE) return options;
  options +=
      formatted(" --block {}{},{} --scale-type {}", is_stack ? "1," : "", layout.rows.block.value(),
                layout.columns.block.value(), static_cast<DType>(operand.scales.dtype));
  if (operand.extension == nullptr) return options;
  if (operand.extension->zero_points.dtype != QK_DTYPE_NONE) options += " --zero-points";
  if (operand.extension->tensor_scale.dtype != QK_DTYPE_NONE) options += " --tensor-scale";
  return options;
}

}  // namespace

bool GroupwiseQuantize::takes(const Args& args) { return is_groupwise("output", args.output); }

GroupwiseQuantizeProblem GroupwiseQuantize::validate(const Args& args, MemoryUse& memory) {
  const Argument input("input", args.input);
  require_real(input);
  const OperandArgument output =
      groupwise_operand("output", args.output, args.cu_seqlens, Extension::taken);
  require_shape_of(output.values, input);
  output.scales.require_present_if(args.scales_given != 0, "scales_given");
  check_scale_options(args, output);
  cast_options(args.rounding, false, output.values.dtype());
  refuse_if(args.nan_to_zero != 0, "nan_to_zero", output);
  refuse_if(args.pow2 != 0, "pow2", output);
  refuse_if(args.max_value != 0, "max_value", output);
  refuse_if(args.activation != QK_ACTIVATION_NONE, "activation", output);
  refuse_if(Argument("up", args.up).is_present(), "up", output);
  refuse_if(is_given("transposed", args.transposed), "transposed", output);
  refuse_if(args.hadamard != 0, "hadamard", output);

  const bool is_computed = output.scales.is_present() && args.scales_given == 0;
  const bool computes_tensor_scale =
      is_computed && output.tensor_scale.is_present() && args.tensor_scale_given == 0;
  Problem problem{.input_type = input.dtype(),
                  .output_type = output.values.dtype(),
                  .input = input.data(),
                  .codes = static_cast<std::uint8_t*>(output.values.data()),
                  .scaling = {group_scales(output), is_computed, group_rule(args, output),
                              ScaleRounder(output.scales.dtype(), rounds_down(args))},
                  .layout = group_layout(input, output)};
  check_groups(output, problem.layout, is_computed);
  if (computes_tensor_scale)
    problem.new_tensor_scales = Dims(output.tensor_scale.shape()).product();

  memory.reads({input});
  memory.writes({output.values});
  memory.uses(output.scales, is_computed);
  memory.uses(output.zero_points, is_computed);
  memory.uses(output.tensor_scale, computes_tensor_scale);
  return problem;
}

std::string GroupwiseQuantize::profile_options(const Args& args, const Problem& problem) {
  return formatted("{} --type {} --out-type {}{}{}{}", operand_options(args.output, problem.layout),
                   problem.input_type, problem.output_type,
                   args.scales_given != 0 ? " --scales-given" : "",
                   args.tensor_scale_given != 0 ? " --tensor-scale-given" : "",
                   rounds_down(args) ? " --scale-rounding floor" : "");
}

bool GroupwiseDequantize::takes(const Args& args) { return is_groupwise("input", args.input); }

GroupwiseDequantizeProblem GroupwiseDequantize::validate(const Args& args, MemoryUse& memory) {
  const OperandArgument input =
      groupwise_operand("input", args.input, args.cu_seqlens, Extension::with_layout);
  const Argument output("output", args.output);
  require_real(output);
  require_shape_of(output, input.values);
  memory.reads({input.values, input.scales, input.zero_points, input.tensor_scale});
  memory.writes({output});
  return {.input_type = input.values.dtype(),
          .output_type = output.dtype(),
          .codes = static_cast<const std::uint8_t*>(input.values.data()),
          .output = output.data(),
          .scales = group_scales(input),
          .layout = group_layout(output, input),
          .is_interleaved = input.is_interleaved};
}

std::string GroupwiseDequantize::profile_options(const Args& args, const Problem& problem) {
  return formatted("{} --type {} --out-type {}", operand_options(args.input, problem.layout),
                   problem.input_type, problem.output_type);
}

}  // namespace quantkernels::api::quantize
