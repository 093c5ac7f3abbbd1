#include "norm/harness.hpp"

#include <algorithm>
#include <numeric>

namespace quantkernels::test {
namespace {

Layout layout_of(const std::string& name, const Dims& shape, const NormCase& of,
                 const NormPlacement& placement) {
  if (placement.own.contains(name)) return placement.own.at(name);
  const bool is_matrix = name != "scales" && shape == of.shape && shape.size() > 1;
  std::vector<std::int64_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (placement.reverses_axes) std::reverse(order.begin(), order.end() - (is_matrix ? 1 : 0));
  return {.strides = strides_for(shape, order, is_matrix ? placement.padding : 0),
          .offset = placement.offset,
          .is_tight = placement.is_tight};
}

}  // namespace

NormCall::NormCall(Device device, const NormCase& of, const NamedTensors& inputs,
                   const NormPlacement& placement)
    : case_(of) {
  for (const auto& [name, contents] : inputs) {
    inputs_[name] = {device, contents, layout_of(name, contents.shape(), of, placement)};
    views_[name] = inputs_[name].view();
  }
  for (const auto& [name, like] : of.writes()) {
    if (placement.in_place.contains(name)) {
      outputs_[name] = inputs_.extract(placement.in_place.at(name)).mapped();
    } else {
      outputs_[name] = {device, like.dtype(), like.shape(),
                        layout_of(name, like.shape(), of, placement)};
    }
    views_[name] = outputs_[name].view();
  }
}

Plan NormCall::plan(const Context& context) const {
  return case_.is_backward ? quantkernels::plan(case_.backward_args(views_), context)
                           : quantkernels::plan(case_.forward_args(views_), context);
}

NamedTensors NormCall::run(const Context& context) const {
  case_.is_backward ? run_guarded(case_.backward_args(views_), context)
                    : run_guarded(case_.forward_args(views_), context);
  for (const auto& [name, input] : inputs_) EXPECT_TRUE(input.is_unchanged()) << name;
  NamedTensors results;
  for (const auto& [name, output] : outputs_) results[name] = output.read();
  return results;
}

bool NormCall::is_unchanged() const {
  const auto unchanged = [](const auto& named) { return named.second.is_unchanged(); };
  return std::ranges::all_of(inputs_, unchanged) && std::ranges::all_of(outputs_, unchanged);
}

NormCase NormSubject::fitted(NormCase of) const {
  of.type = type;
  of.is_backward = is_backward;
  if (of.format != DType::none && is_enabled(of.format)) return of;
  of.format = DType::none;
  of.block = {};
  of.scales_given = of.pow2 = false;
  of.max_value = 0;
  return of;
}

std::optional<NamedTensors> NormSubject::check(const NormCase& of, const NormPlacement& placement,
                                               const NamedTensors& inputs) const {
  const NormCase problem = fitted(of);
  SCOPED_TRACE(problem.describe());
  NamedTensors all = inputs;
  all.merge(problem.random_inputs());
  if (is_backward && !inputs.empty()) set_statistics(problem, all);
  const NormCall call(context.device, problem, all, placement);
  const Plan plan = call.plan(context);
  if (plan.refusal.find("the context pins") != std::string::npos) return std::nullopt;
  skip_if_left_out(plan, {type});
  NamedTensors outputs = call.run(context);
  const reference::Accuracy accuracy = compare_norm(problem, all, outputs);
  EXPECT_TRUE(accuracy.passes()) << plan.instance << ": " << accuracy.describe();
  return outputs;
}

std::vector<NormSubject> norm_subjects(Device device, std::initializer_list<bool> directions) {
  std::vector<NormSubject> subjects;
  for (const DType type : {DType::fp32, DType::bf16, DType::fp16, DType::fp64}) {
    for (const bool is_backward : directions) {
      const NormSubject subject{{.device = device}, type, is_backward};
      const NormCase of = subject.fitted({.shape = {1, 64}});
      const Plan plan = NormCall(device, of, of.random_inputs()).plan(subject.context);
      if (plan.status != Status::not_built) subjects.push_back(subject);
    }
  }
  if (subjects.empty()) skip("DTYPES or INSTANCE_FILTER left out this device's norms");
  return subjects;
}

Dims row_block(const Dims& shape, std::int64_t columns) {
  std::vector<std::int64_t> block(shape.size(), 1);
  block.back() = columns;
  return block;
}

NormCase usual_case(const Dims& shape) {
  return {.shape = shape,
          .weight = NormVector::like_input,
          .bias = NormVector::like_input,
          .has_statistics = true};
}

NormCase fused_case(const Dims& shape) {
  return {.shape = shape,
          .kind = NormKind::rms,
          .weight = NormVector::like_input,
          .has_residual = true,
          .has_sum = true,
          .format = DType::e4m3,
          .block = row_block(shape)};
}

NormCase full_case(const Dims& shape) {
  return {.shape = shape,
          .weight = NormVector::fp32,
          .bias = NormVector::like_input,
          .input_bias = NormVector::like_input,
          .smoothing = NormVector::fp32,
          .is_zero_centered = true,
          .has_residual = true,
          .has_sum = true,
          .has_statistics = true,
          .eps = 1e-3,
          .dropout = 0.3,
          .mask = MaskSource::device_seed,
          .format = DType::e4m3,
          .block = row_block(shape, 128),
          .has_amax = true};
}

NormCase random_case(const Dims& shape, reference::Random& random) {
  const auto vector = [&] { return static_cast<NormVector>(random.between(0, 2)); };
  NormCase of{.shape = shape,
              .kind = random.coin() ? NormKind::rms : NormKind::layer,
              .weight = vector(),
              .bias = vector(),
              .input_bias = vector(),
              .smoothing = vector(),
              .is_zero_centered = random.coin(),
              .has_residual = random.coin(),
              .has_sum = random.coin(),
              .has_statistics = random.coin(),
              .has_amax = random.coin(),
              .seed = random.bits()};
  if (of.kind == NormKind::rms) of.bias = NormVector::absent;
  if (random.coin()) of.eps = 0.01 + random.fraction();
  if (random.coin()) {
    of.dropout = 0.6 * random.fraction();
    of.is_dropout_after = random.coin();
    of.mask = static_cast<MaskSource>(random.between(0, 2));
  }
  for (const char* gradient : {"grad_input", "grad_weight"}) {
    if (random.between(0, 4) == 0) of.left_out.emplace_back(gradient);
  }
  if (random.coin()) return of;

  of.format =
      random.among({DType::e4m3, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz, DType::int8});
  if (random.between(0, 5) == 0 && of.format != DType::int8) return of;
  of.block = row_block(shape, random.coin() ? 128 : 0);
  of.scales_given = random.between(0, 2) == 0;
  if (of.scales_given) {
    for (int axis = 0; axis + 1 < shape.size(); ++axis) of.block[axis] = random.between(0, 1);
  } else {
    of.pow2 = random.coin();
    of.max_value = random.coin() ? 0 : 100;
  }
  return of;
}

}  // namespace quantkernels::test
