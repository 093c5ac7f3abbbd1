#include "groupwise/harness.hpp"

#include <cmath>
#include <string>
#include <vector>

#include "reference/random.hpp"

namespace quantkernels::test {
namespace {

using reference::Random;
using reference::Recipe;

std::string listed(const Dims& dims) {
  return testing::PrintToString(std::vector(dims.begin(), dims.end()));
}

Recipe recipe_of(const GroupwiseCase& problem, DType format) {
  const bool is_integer = format == DType::int4 || format == DType::int8;
  return {format,
          problem.block,
          problem.scale_type,
          problem.has_zero_points && is_integer,
          problem.tensor_scale_shape,
          problem.rounds_down};
}

HostTensor random_bits(DType dtype, const Dims& shape, Random& random) {
  HostTensor tensor(dtype, shape);
  for (std::byte& byte : tensor.bytes()) byte = static_cast<std::byte>(random.bits());
  return tensor;
}

HostTensor random_tensor_scale(const Recipe& recipe, Random& random) {
  if (!recipe.tensor_scale_shape) return {};
  HostTensor scales(DType::fp32, *recipe.tensor_scale_shape);
  for (std::int64_t index = 0; index < scales.size(); ++index) {
    scales.set(index, std::exp2(8 * random.fraction() - 6));
  }
  return scales;
}

/// Most scales are moderate and most zero points are codes. The others are any bits, or 0.
HostOperand random_operand(const Recipe& recipe, const Dims& shape, Random& random) {
  HostOperand operand{.values = random_bits(recipe.format, shape, random), .block = recipe.block};
  if (recipe.block.size() == 0) return operand;
  const Dims counts = scales_shape(shape, recipe.block);
  operand.scales = random_bits(recipe.scale_type, counts, random);
  if (recipe.has_zero_points) operand.zero_points = random_bits(DType::int8, counts, random);
  for (std::int64_t index = 0; index < operand.scales.size(); ++index) {
    const std::int64_t kind = random.between(0, 15);
    if (kind < 3) continue;
    operand.scales.set(index, kind == 3 ? 0 : std::exp2(8 * random.fraction() - 6));
    if (recipe.has_zero_points) operand.zero_points.set_integer(index, random.between(-8, 7));
  }
  operand.tensor_scale = random_tensor_scale(recipe, random);
  return operand;
}

/// An operand in a device's memory. The parts that are not given are poison.
DeviceOperand placed(Device device, const HostOperand& contents, const GroupwiseCase& problem,
                     bool has_values, Given given) {
  const auto place = [&](const HostTensor& part, const Layout& layout, bool is_input) {
    if (is_input || !part.is_present()) return DeviceTensor(device, part, layout);
    return DeviceTensor(device, part.dtype(), part.shape(), layout);
  };
  DeviceOperand operand;
  operand.values = place(contents.values, problem.codes_layout, has_values);
  operand.scales = place(contents.scales, problem.scales_layout, given == Given::everything);
  operand.zero_points =
      place(contents.zero_points, problem.zero_points_layout, given == Given::everything);
  operand.tensor_scale =
      place(contents.tensor_scale, problem.tensor_scale_layout, given != Given::nothing);
  operand.block = contents.block;
  return operand;
}

/// The pinned instance if it accepts the call, or else each that does.
template <class Args>
std::vector<Context> contexts_for(const Args& args, const Context& context) {
  const Plan found = plan(args, context);
  skip_if_left_out(found, {});
  if (!context.instance.empty()) return found ? std::vector{context} : std::vector<Context>{};
  EXPECT_TRUE(found) << found.refusal;
  std::vector<Context> contexts;
  for (const Candidate& candidate : instances(args, context)) {
    if (!candidate.can_run()) continue;
    contexts.emplace_back(context).instance = candidate.instance;
  }
  return contexts;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const GroupwiseCase& problem) {
  stream << "shape " << listed(problem.shape) << ", block " << listed(problem.block) << " of "
         << problem.scale_type << ", strides " << listed(problem.real_layout.strides) << " and "
         << listed(problem.codes_layout.strides);
  if (problem.tensor_scale_shape)
    stream << ", tensor scale " << listed(*problem.tensor_scale_shape);
  return stream << (problem.has_zero_points ? ", zero points" : "")
                << (problem.rounds_down ? ", floor" : "") << ", given "
                << static_cast<int>(problem.given) << ", seed " << problem.seed;
}

int GroupwiseSubject::check_quantize(const GroupwiseCase& problem) const {
  SCOPED_TRACE(problem);
  Random random(problem.seed);
  const Recipe recipe = recipe_of(problem, format);
  const HostTensor x = problem.data.is_present()
                           ? problem.data
                           : varied_tensor(real, problem.shape, problem.seed, problem.has_faults);
  HostOperand want;
  if (problem.given == Given::everything) {
    want = random_operand(recipe, x.shape(), random);
    encode(x, want);
  } else {
    want = quantized(x, recipe,
                     problem.given == Given::tensor_scale ? random_tensor_scale(recipe, random)
                                                          : computed_tensor_scale(x, recipe));
  }

  const DeviceTensor input(context.device, x, problem.real_layout);
  const auto new_output = [&] {
    return placed(context.device, want, problem, false, problem.given);
  };
  const auto call_into = [&](const DeviceOperand& output) {
    return QuantizeArgs{
        .input = input.view(),
        .output = output.view(),
        .scales_given = problem.given == Given::everything,
        .scale_rounding = problem.rounds_down ? ScaleRounding::floor : ScaleRounding::up,
        .tensor_scale_given = problem.given == Given::tensor_scale};
  };
  const std::vector<Context> contexts = contexts_for(call_into(new_output()), context);
  for (const Context& pinned : contexts) {
    SCOPED_TRACE(pinned.instance);
    const DeviceOperand output = new_output();
    run_guarded(call_into(output), pinned);
    expect_same_bits(output.tensor_scale.read(), want.tensor_scale, "the tensor scale");
    expect_same_bits(output.scales.read(), want.scales, "the scale");
    expect_same_bits(output.zero_points.read(), want.zero_points, "the zero point");
    expect_same_bits(output.values.read(), want.values, "the code");
  }
  EXPECT_TRUE(input.is_unchanged());
  return static_cast<int>(contexts.size());
}

int GroupwiseSubject::check_dequantize(const GroupwiseCase& problem) const {
  SCOPED_TRACE(problem);
  Random random(problem.seed);
  const HostOperand operand = random_operand(recipe_of(problem, format), problem.shape, random);
  const HostTensor want = dequantized(operand, real);
  const DeviceOperand input = placed(context.device, operand, problem, true, Given::everything);
  const auto new_output = [&] {
    return DeviceTensor(context.device, real, problem.shape, problem.real_layout);
  };
  const std::vector<Context> contexts =
      contexts_for(DequantizeArgs{input.view(), new_output().view()}, context);
  for (const Context& pinned : contexts) {
    SCOPED_TRACE(pinned.instance);
    const DeviceTensor output = new_output();
    run_guarded(DequantizeArgs{input.view(), output.view()}, pinned);
    expect_same_bits(output.read(), want, "the value");
  }
  EXPECT_TRUE(input.is_unchanged());
  return static_cast<int>(contexts.size());
}

}  // namespace quantkernels::test
