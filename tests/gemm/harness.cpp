#include "gemm/harness.hpp"

#include <array>
#include <ostream>

#include "quantkernels/device.hpp"
#include "reference/prepack.hpp"
#include "reference/quantize.hpp"

namespace quantkernels::test {
namespace {

Layout layout_of(const Dims& shape, MatrixPlacement placement, bool is_transposed = false,
                 int per_byte = 1) {
  const int rank = shape.size();
  if (rank == 0) return {};
  Dims order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  if (is_transposed) std::swap(order[rank - 2], order[rank - 1]);
  switch (placement) {
    case MatrixPlacement::padded:
      return {strides_for(shape, order, 16L * per_byte, 16L * per_byte), 16L * per_byte};
    case MatrixPlacement::unaligned:
      return {strides_for(shape, order, per_byte, 2L * per_byte), per_byte};
    default: return {.strides = strides_for(shape, order), .is_tight = true};
  }
}

Layout bias_layout(const Dims& shape, MatrixPlacement placement) {
  Layout layout = layout_of(shape, placement);
  if (placement != MatrixPlacement::unaligned) return layout;
  for (int axis = 0; axis < shape.size(); ++axis) layout.strides[axis] *= 3;
  return layout;
}

void print_block(std::ostream& stream, const std::optional<ScaleBlock>& block) {
  if (!block) {
    stream << "none";
    return;
  }
  stream << block->rows << "x" << block->depth << " in " << block->type
         << (block->spans_groups ? " for all groups" : "")
         << (block->has_zero_points ? " with zero points" : "")
         << (block->has_tensor_scale ? " with a tensor scale" : "");
}

bool is_real_gfx11(Device device) {
  return device_info(device).target.starts_with("gfx11") && !is_simulated(device);
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const GemmCase& problem) {
  constexpr std::array biases{"", ", bias", ", bias per group"};
  constexpr std::array orders{"", ", k_order", ", k_order per group"};
  constexpr std::array placements{"padded", "unaligned", "tight"};
  constexpr std::array values{"exact", "normal", "positive"};
  const auto name = [](const auto& names, auto value) { return names.at(std::size_t(value)); };
  const auto flag = [](bool is_set, const char* text) { return is_set ? text : ""; };
  stream << "M " << problem.m << ", N " << problem.n << ", K " << problem.k;
  if (problem.batch) stream << ", batch " << *problem.batch;
  if (!problem.offsets.empty()) stream << ", offsets " << testing::PrintToString(problem.offsets);
  if (!problem.counts.empty()) stream << ", counts " << testing::PrintToString(problem.counts);
  if (!problem.k_offsets.empty()) {
    stream << ", k_offsets " << testing::PrintToString(problem.k_offsets);
  }
  stream << name(orders, problem.k_order);
  if (problem.index_type != DType::int32) stream << " in " << problem.index_type;
  if (problem.out_type != DType::none) stream << ", out " << problem.out_type;
  stream << name(biases, problem.bias);
  if (problem.bias_type != DType::none) stream << " in " << problem.bias_type;
  if (problem.activation != Activation::none) {
    stream << ", " << to_string(problem.activation) << ", gate " << to_string(problem.gate);
  }
  if (problem.out_block) {
    print_block(stream << (problem.scales_given ? ", given " : ", computed "), problem.out_block);
  }
  if (problem.scaling) {
    print_block(stream << ", scales ", problem.scaling->a);
    print_block(stream << " by ", problem.scaling->b);
  }
  return stream << flag(problem.shares_b, ", one b") << flag(problem.accumulate, ", accumulate")
                << flag(problem.batch_invariant, ", batch invariant")
                << flag(problem.has_column_major_scales, ", column-major scales")
                << flag(problem.transposes_a, ", a transposed")
                << flag(problem.transposes_b, ", b transposed")
                << flag(problem.is_prepacked, ", prepacked") << ", inputs "
                << name(placements, problem.placement) << ", out "
                << name(placements, problem.out_placement) << ", " << name(values, problem.values)
                << " values, seed " << problem.seed;
}

GemmArgs GemmTensors::args() const {
  GemmArgs args = options;
  args.a = a.view();
  args.b = b.view();
  args.b.extension = {b.zero_points.view(), b.tensor_scale.view(), options.b.extension.layout()};
  args.out = {out.view(), out_scales.view(), options.out.block};
  args.bias = bias.view();
  args.group_offsets = offsets.view();
  args.row_counts = counts.view();
  args.k_order = k_order.view();
  args.k_offsets = k_offsets.view();
  return args;
}

HostTensor GemmTensors::read() const {
  EXPECT_TRUE(a.is_unchanged() && b.is_unchanged() && bias.is_unchanged() &&
              offsets.is_unchanged() && counts.is_unchanged() && k_order.is_unchanged() &&
              k_offsets.is_unchanged() && (!options.scales_given || out_scales.is_unchanged()))
      << "an input was written";
  return out.read();
}

HostTensor GemmTensors::read_computed_scales() const {
  return options.scales_given || options.out.block.size() == 0 ? HostTensor() : out_scales.read();
}

GemmSubject GemmSubject::of(const Instance& instance, const Context& context) {
  return {.context = context,
          .a_type = instance.types.at("a"),
          .b_type = instance.types.at("b"),
          .scale_mode = instance.scale_mode,
          .fast_accumulate = instance.kernel == "hopper_fast",
          .allow_tf32 = instance.kernel == "portable_tf32",
          .has_fine_scales = instance.kernel == "hopper_folded",
          .has_mx_scales = instance.kernel == "mx",
          .has_whole_row_scales = instance.kernel == "hopper_mixed"};
}

GemmTensors GemmSubject::tensors(const GemmCase& problem, const GemmInputs& inputs) const {
  const Device device = context.device;
  // No instance may ask more of scales than the alignment of their type.
  const MatrixPlacement scales_placement = problem.placement == MatrixPlacement::tight
                                               ? MatrixPlacement::tight
                                               : MatrixPlacement::unaligned;
  const auto place = [&](const HostOperand& operand, bool is_transposed) {
    return DeviceOperand(
        device, operand,
        layout_of(operand.values.shape(), problem.placement, is_transposed,
                  is_four_bit(operand.values.dtype()) ? 2 : 1),
        layout_of(operand.scales.shape(), scales_placement, problem.has_column_major_scales));
  };
  HostOperand b = inputs.b;
  if (problem.is_prepacked) b.values = reference::interleaved(b.values);
  const GemmArgs options = described(problem);
  const Layout out_layout = layout_of(inputs.out_shape(), problem.out_placement);
  const Tensor& scales = options.out.scales;
  const Layout scales_layout =
      layout_of(scales.shape(), scales_placement, problem.has_column_major_scales);
  return {
      .a = place(inputs.a, problem.transposes_a),
      .b = place(b, problem.transposes_b),
      .out = problem.accumulate
                 ? DeviceTensor(device, inputs.addend, out_layout)
                 : DeviceTensor(device, options.out.values.dtype(), inputs.out_shape(), out_layout),
      .out_scales = problem.out_block && !problem.scales_given
                        ? DeviceTensor(device, scales.dtype(), scales.shape(), scales_layout)
                        : DeviceTensor(device, inputs.given_scales, scales_layout),
      .bias = {device, inputs.bias, bias_layout(inputs.bias.shape(), problem.out_placement)},
      .offsets = {device, index_list(problem.index_type, inputs.group_offsets), {.is_tight = true}},
      .counts = {device, index_list(problem.index_type, inputs.row_counts), {.is_tight = true}},
      .k_order = {device, inputs.k_order, bias_layout(inputs.k_order.shape(), problem.placement)},
      .k_offsets = {device, index_list(problem.index_type, inputs.k_offsets), {.is_tight = true}},
      .options = options};
}

void GemmSubject::run(const GemmArgs& args) const {
  if (context.instance.empty()) skip_if_left_out(plan(args, context), {a_type, b_type});
  run_guarded(args, context);
}

HostTensor GemmSubject::run(const GemmCase& problem, const GemmInputs& inputs) const {
  const GemmTensors placed = tensors(problem, inputs);
  run(placed.args());
  return placed.read();
}

bool GemmSubject::check(const GemmCase& problem) const { return check(problem, inputs(problem)); }

bool GemmSubject::check(const GemmCase& problem, const GemmInputs& inputs) const {
  SCOPED_TRACE(testing::Message() << problem);
  const GemmTensors placed = tensors(problem, inputs);
  if (!context.instance.empty() && plan(placed.args(), context).status == Status::unsupported) {
    const Plan unpinned = plan(placed.args(), {.device = context.device});
    EXPECT_TRUE(unpinned || unpinned.status == Status::not_built) << unpinned.refusal;
    return false;
  }
  try {
    run(placed.args());
    expect_correct(context.device, problem, inputs, placed.read(), placed.read_computed_scales());
  } catch (const Error& error) {
    // Caught here, where the trace still names the problem.
    ADD_FAILURE() << error.what();
  }
  return true;
}

void expect_correct(Device device, const GemmCase& problem, const GemmInputs& inputs,
                    const HostTensor& out, const HostTensor& computed_scales) {
  const reference::GemmReference reference(inputs);
  const bool is_exact = problem.values == GemmValues::exact;
  const auto accuracy = !is_exact               ? reference.compare(out, computed_scales)
                        : is_real_gfx11(device) ? reference.compare_closely(out, gfx11_drift)
                                                : reference.compare_exactly(out);
  EXPECT_TRUE(accuracy.passes()) << accuracy.describe();
  EXPECT_TRUE(is_exact || accuracy.bound_applies())
      << "the test has " << accuracy.outputs << " outputs, too few for the bound";
}

}  // namespace quantkernels::test
