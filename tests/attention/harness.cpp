#include "attention/harness.hpp"

#include <algorithm>
#include <array>

namespace quantkernels::test {
namespace {

Dims block_of(Scaling scaling) {
  switch (scaling) {
    case Scaling::tensor: return {0, 0, 0, 0};
    case Scaling::head: return {0, 0, 1, 0};
    case Scaling::batch_and_head: return {1, 0, 1, 0};
    case Scaling::block: return {1, 128, 1, 0};
    default: return {};
  }
}

Layout values_layout(Placement placement, const Dims& shape) {
  switch (placement) {
    case Placement::padded: return {strides_for(shape, {0, 1, 2, 3}, 16, 16), 16};
    case Placement::heads_first: return {strides_for(shape, {0, 2, 1, 3}, 0, 16)};
    case Placement::unaligned: return {strides_for(shape, {0, 1, 2, 3}, 1, 2), 1};
    default: return {.is_tight = placement == Placement::tight};
  }
}

/// For scales and LSE, which no instance may ask more of than the alignment of a float.
Layout floats_layout(Placement placement, const Dims& shape) {
  if (placement == Placement::dense || placement == Placement::tight) {
    return {.is_tight = placement == Placement::tight};
  }
  Dims order;
  for (int axis = 0; axis < shape.size(); ++axis) {
    order.push_back(placement == Placement::heads_first ? shape.size() - 1 - axis : axis);
  }
  return {strides_for(shape, order, 1), 1};
}

DeviceOperand place(Device device, const HostOperand& operand, Placement placement) {
  return {device, operand, values_layout(placement, operand.values.shape()),
          floats_layout(placement, operand.scales.shape())};
}

}  // namespace

Scaling scaling_of(std::string_view scale_mode) {
  if (scale_mode == "blockscale") return Scaling::block;
  return scale_mode == "pertensor" ? Scaling::tensor : Scaling::none;
}

std::ostream& operator<<(std::ostream& stream, const AttentionCase& problem) {
  constexpr std::array masks{"no mask", "causal", "causal from the top left"};
  constexpr std::array placements{"dense", "padded", "heads first", "unaligned", "tight"};
  constexpr std::array scalings{"none", "tensor", "head", "batch and head", "block"};
  stream << "batch " << problem.batches << ", queries " << problem.queries << ", keys "
         << problem.keys << ", heads " << problem.heads << "/" << problem.kv_heads;
  if (problem.head_size != 0) stream << ", head size " << problem.head_size;
  if (problem.value_size != 0) stream << ", value size " << problem.value_size;
  stream << ", " << masks.at(static_cast<std::size_t>(problem.mask)) << ", out "
         << problem.out_type;
  if (problem.softmax_scale) stream << ", softmax_scale " << *problem.softmax_scale;
  if (problem.placement)
    stream << ", " << placements.at(static_cast<std::size_t>(*problem.placement));
  for (const auto& [name, scaling] :
       {std::pair{'q', problem.q_scaling}, {'k', problem.k_scaling}, {'v', problem.v_scaling}}) {
    if (scaling)
      stream << ", " << name << " scales: " << scalings.at(static_cast<std::size_t>(*scaling));
  }
  return stream << (problem.has_lse ? ", LSE" : "") << ", seed " << problem.seed;
}

AttentionTensors::AttentionTensors(Device device, const AttentionInputs& inputs, DType out_type,
                                   bool has_lse, Placement placement)
    : q(place(device, inputs.q, placement)),
      k(place(device, inputs.k, placement)),
      v(place(device, inputs.v, placement)),
      out(device, out_type, inputs.out_shape(), values_layout(placement, inputs.out_shape())),
      options{.causal = inputs.causal,
              .mask_alignment = inputs.alignment,
              .softmax_scale = inputs.softmax_scale} {
  if (has_lse) {
    lse = {device, DType::fp32, inputs.lse_shape(), floats_layout(placement, inputs.lse_shape())};
  }
}

AttentionArgs AttentionTensors::args() const {
  AttentionArgs args = options;
  args.q = q.view();
  args.k = k.view();
  args.v = v.view();
  args.out = out.view();
  args.lse = lse.view();
  return args;
}

AttentionResult AttentionTensors::read() const {
  EXPECT_TRUE(q.is_unchanged() && k.is_unchanged() && v.is_unchanged()) << "an input was written";
  return {out.read(), lse.read()};
}

AttentionInputs AttentionSubject::inputs(const AttentionCase& problem) const {
  const std::int64_t size = problem.head_size != 0 ? problem.head_size : head_size;
  const std::int64_t value_size = problem.value_size != 0 ? problem.value_size : size;
  reference::Random seeds(problem.seed);
  const auto draw = [&](const Dims& shape, std::optional<Scaling> own, const Distribution& from) {
    return random_operand(type, shape, block_of(own.value_or(scaling)), seeds.bits(), from);
  };
  const std::int64_t batches = problem.batches;
  return {.q = draw({batches, problem.queries, problem.heads, size}, problem.q_scaling, problem.q),
          .k = draw({batches, problem.keys, problem.kv_heads, size}, problem.k_scaling, problem.k),
          .v = draw({batches, problem.keys, problem.kv_heads, value_size}, problem.v_scaling,
                    problem.v),
          .causal = problem.mask != Mask::none,
          .alignment = problem.mask == Mask::top_left ? MaskAlignment::top_left
                                                      : MaskAlignment::bottom_right,
          .softmax_scale = problem.softmax_scale};
}

AttentionTensors AttentionSubject::tensors(const AttentionCase& problem,
                                           const AttentionInputs& inputs) const {
  return {context.device, inputs, problem.out_type, problem.has_lse,
          problem.placement.value_or(placement)};
}

void AttentionSubject::run(const AttentionArgs& args) const {
  if (context.instance.empty()) skip_if_left_out(plan(args, context), {type});
  run_guarded(args, context);
}

AttentionResult AttentionSubject::run(const AttentionCase& problem,
                                      const AttentionInputs& inputs) const {
  const AttentionTensors placed = tensors(problem, inputs);
  run(placed.args());
  return placed.read();
}

void AttentionSubject::check(const AttentionCase& problem) const {
  check(problem, inputs(problem));
}

void AttentionSubject::check(const AttentionCase& problem, const AttentionInputs& inputs) const {
  SCOPED_TRACE(testing::Message() << problem);
  try {
    expect_accurate(inputs, run(problem, inputs));
  } catch (const Error& error) {
    // Caught here, where the trace still names the problem.
    ADD_FAILURE() << error.what();
  }
}

void expect_accurate(const reference::Accuracy& accuracy) {
  EXPECT_TRUE(accuracy.passes()) << accuracy.describe();
  EXPECT_TRUE(accuracy.bound_applies() || accuracy.outputs == 0)
      << "the test has " << accuracy.outputs << " outputs, too few for the bound";
}

void expect_accurate(const AttentionInputs& inputs, const AttentionResult& result) {
  expect_accurate(reference::AttentionReference(inputs).compare(result.out, result.lse));
}

}  // namespace quantkernels::test
