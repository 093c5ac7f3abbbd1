#include "attention/harness.hpp"

#include <algorithm>

namespace quantkernels::test {
namespace {

constexpr std::int64_t widest_plain_head = 512;

Dims axes_of(const Dims& shape) {
  Dims order;
  for (int axis = 0; axis < shape.size(); ++axis) order.push_back(axis);
  return order;
}

Layout values_layout(Placement placement, const Dims& shape) {
  if (shape.size() == 0) return {};
  const Dims heads_first = shape.size() == 4 ? Dims{0, 2, 1, 3} : Dims{1, 0, 2};
  switch (placement) {
    case Placement::padded: return {strides_for(shape, axes_of(shape), 16, 16), 16};
    case Placement::heads_first: return {strides_for(shape, heads_first, 0, 16)};
    case Placement::unaligned: return {strides_for(shape, axes_of(shape), 1, 2), 1};
    default: return {.is_tight = placement == Placement::tight};
  }
}

/// For the other tensors, which no instance may ask more of than the alignment of an element.
Layout loose_layout(Placement placement, const Dims& shape, bool needs_adjacent_elements = false) {
  if (placement == Placement::dense || placement == Placement::tight) {
    return {.is_tight = placement == Placement::tight};
  }
  Dims order = axes_of(shape);
  if (placement == Placement::heads_first && !needs_adjacent_elements) {
    if (shape.size() == 1) return {{2}, 1};
    for (int axis = 0; axis < shape.size(); ++axis) order[axis] = shape.size() - 1 - axis;
  }
  return {strides_for(shape, order, 1), 1};
}

DeviceOperand place(Device device, const HostOperand& operand, Placement placement) {
  return {device, operand, values_layout(placement, operand.values.shape()),
          loose_layout(placement, operand.scales.shape())};
}

bool is_unwritten(const HostTensor& tensor, std::int64_t first, std::int64_t count) {
  const std::int64_t bytes = size_of(tensor.dtype());
  return std::ranges::count(tensor.bytes().subspan(first * bytes, count * bytes), poison) ==
         count * bytes;
}

void expect_unused_rows_unwritten(const AttentionInputs& inputs, const AttentionResult& result) {
  const std::vector<bool> is_used = inputs.used_queries();
  const std::int64_t heads = inputs.heads();
  const std::int64_t row = heads * inputs.value_size();
  const std::int64_t tokens = inputs.lse_shape()[inputs.lse_shape().size() - 1];
  for (std::int64_t token = 0; token < std::ssize(is_used); ++token) {
    if (is_used[token]) continue;
    ASSERT_TRUE(is_unwritten(result.out, token * row, row)) << "token " << token << " is unused";
    for (std::int64_t head = 0; result.lse.is_present() && head < heads; ++head) {
      const std::int64_t index = (token / tokens * heads + head) * tokens + token % tokens;
      ASSERT_TRUE(is_unwritten(result.lse, index, 1)) << "token " << token << " is unused";
    }
  }
}

}  // namespace

AttentionTensors::AttentionTensors(Device device, const AttentionInputs& inputs, DType out_type,
                                   bool has_lse, Placement placement)
    : q(place(device, inputs.q, placement)),
      k(place(device, inputs.k, placement)),
      v(place(device, inputs.v, placement)),
      out(device, out_type, inputs.out_shape(), values_layout(placement, inputs.out_shape())),
      options(inputs.options([&](const HostTensor& tensor) {
        const bool is_adjacent = &tensor == &inputs.k_mean || &tensor == &inputs.q_block_offsets ||
                                 &tensor == &inputs.k_block_offsets ||
                                 &tensor == &inputs.v_block_offsets;
        const Layout layout = loose_layout(placement, tensor.shape(), is_adjacent);
        return others.emplace_back(device, tensor, layout).view();
      })),
      latent_size(inputs.latent_size) {
  if (has_lse) {
    lse = {device, DType::fp32, inputs.lse_shape(), loose_layout(placement, inputs.lse_shape())};
  }
}

AttentionArgs AttentionTensors::args() const {
  AttentionArgs args = options;
  for (const auto& [operand, placed] : {std::pair{&args.q, &q}, {&args.k, &k}, {&args.v, &v}}) {
    *operand = {placed->values.view(), placed->scales.view(), placed->block,
                operand->block_offsets};
  }
  if (latent_size != 0) args.v = reference::first_columns(args.k, latent_size);
  args.out.values = out.view();
  args.lse = lse.view();
  return args;
}

AttentionResult AttentionTensors::read() const {
  EXPECT_TRUE(q.is_unchanged() && k.is_unchanged() && v.is_unchanged() &&
              std::ranges::all_of(others, &DeviceTensor::is_unchanged))
      << "an input was written";
  return {out.read(), lse.read()};
}

AttentionSubject AttentionSubject::of(const Instance& instance, Device device) {
  const auto tile = [&](const char* field, int otherwise) {
    return instance.tile.contains(field) ? instance.tile.at(field) : otherwise;
  };
  const std::string& mode = instance.scale_mode;
  const int head_size = tile("head_size", 64);
  return {.context = {.device = device, .instance = instance.name},
          .type = instance.types.at("input"),
          .value_type = instance.types.contains("value") ? instance.types.at("value") : DType::none,
          .scaling = mode == "blockscale"  ? Scaling::block
                     : mode == "pertensor" ? Scaling::tensor
                                           : Scaling::none,
          .head_size = head_size,
          .value_size = tile("value_size", std::min(head_size, 512)),
          .is_fast = instance.kernel.ends_with("fast"),
          .multiplies_in_bf16 = instance.kernel == "bf16_dot" || instance.kernel == "amx_bf16"};
}

AttentionCase AttentionSubject::complete(AttentionCase problem) const {
  if (problem.head_size == 0) {
    problem.head_size = head_size;
    if (problem.value_size == 0) problem.value_size = value_size;
    problem.is_latent |= head_size > widest_plain_head;
  }
  problem.type = type;
  problem.value_type = value_type;
  problem.placement = problem.placement.value_or(placement);
  problem.q_scaling = problem.q_scaling.value_or(scaling);
  problem.k_scaling = problem.k_scaling.value_or(scaling);
  problem.v_scaling = problem.v_scaling.value_or(scaling);
  return problem;
}

AttentionInputs AttentionSubject::inputs(const AttentionCase& problem) const {
  return draw_inputs(complete(problem));
}

AttentionTensors AttentionSubject::tensors(const AttentionCase& problem,
                                           const AttentionInputs& inputs) const {
  AttentionTensors placed{context.device, inputs, problem.out_type, problem.has_lse && !is_fast,
                          problem.placement.value_or(placement)};
  placed.options.fast_accumulate = is_fast;
  return placed;
}

void AttentionSubject::run(const AttentionArgs& args) const {
  if (!is_pinned()) skip_if_left_out(plan(args, context), {type, args.v.values.dtype()});
  run_guarded(args, context);
}

AttentionResult AttentionSubject::run(const AttentionCase& problem,
                                      const AttentionInputs& inputs) const {
  const AttentionTensors placed = tensors(problem, inputs);
  run(placed.args());
  return placed.read();
}

double AttentionSubject::bound(double on_gpu, DType out_type) const {
  if (context.device.kind != DeviceKind::cpu) return on_gpu;
  return multiplies_in_bf16 || (!is_pinned() && out_type == DType::bf16) ? 3e-3 : 1e-4;
}

void AttentionSubject::verify(const AttentionInputs& inputs, const AttentionResult& result,
                              double bound_on_gpu) const {
  reference::Accuracy accuracy =
      reference::AttentionReference(inputs).compare(result.out, result.lse);
  const DType out_type = result.out.dtype();
  accuracy.bound = std::min(
      accuracy.bound, bound(bound_on_gpu, out_type) + reference::output_rounding_bound(out_type));
  expect_accurate(accuracy);
  expect_unused_rows_unwritten(inputs, result);
}

void AttentionSubject::check(const AttentionCase& problem) const {
  check(problem, inputs(problem));
}

void AttentionSubject::check(const AttentionCase& problem, const AttentionInputs& inputs) const {
  SCOPED_TRACE(testing::Message() << complete(problem));
  try {
    verify(inputs, run(problem, inputs));
  } catch (const Error& error) {
    // Caught here, where the trace still names the problem.
    ADD_FAILURE() << error.what();
  }
}

bool AttentionSubject::refuses(const AttentionCase& problem) const {
  if (!is_pinned()) return false;
  const AttentionCase whole = complete(problem);
  AttentionArgs args = describe(whole);
  for (Operand* operand : {&args.q, &args.k, &args.v, &args.out}) {
    const Tensor& dense = operand->values;
    const Layout layout = values_layout(whole.placement.value_or(placement), dense.shape());
    // A plan reads no memory, but it judges the addresses.
    alignas(256) static constexpr std::byte anywhere[2][256]{};
    operand->values = {
        anywhere[operand == &args.v ? 1 : 0] + layout.offset * size_of(dense.dtype()),
        dense.dtype(), dense.shape(),
        layout.strides.size() != 0 ? layout.strides : dense.strides()};
  }
  if (whole.is_latent) args.v = reference::first_columns(args.k, whole.value_size);
  if (args.bias.rank() > 0) {
    const Dims strides =
        loose_layout(whole.placement.value_or(placement), args.bias.shape()).strides;
    if (strides.size() != 0) args.bias = {nullptr, args.bias.dtype(), args.bias.shape(), strides};
  }
  args.fast_accumulate = is_fast;
  const Plan verdict = plan(args, context);
  return verdict.status == Status::unsupported &&
         verdict.refusal.find("the context pins") != std::string::npos;
}

std::ostream& operator<<(std::ostream& stream, const AttentionSubject& subject) {
  if (subject.is_pinned()) return stream << subject.context.instance;
  stream << subject.context.device << "_" << subject.type;
  if (subject.value_type != DType::none) stream << "_" << subject.value_type;
  if (subject.scaling == Scaling::tensor) stream << "_pertensor";
  if (subject.scaling == Scaling::block) stream << "_blockscale";
  return stream << (subject.placement == Placement::unaligned ? "_unaligned" : "");
}

void skip_if_its_code_is_shared(const Instance& instance,
                                std::initializer_list<std::string_view> kept) {
  const AttentionSubject subject = AttentionSubject::of(instance);
  const bool has_one_type =
      subject.value_type == (subject.type == DType::int8 ? DType::bf16 : DType::none);
  const bool is_finest = size_of(subject.type) > 1 || subject.scaling == Scaling::block;
  const std::string_view test = testing::UnitTest::GetInstance()->current_test_info()->name();
  if ((instance.kernel != "cpu" && !subject.multiplies_in_bf16) || (has_one_type && is_finest) ||
      std::ranges::find(kept, test.substr(0, test.find('/'))) != kept.end()) {
    return;
  }
  skip("another CPU instance runs this test on the same code");
}

void expect_accurate(const reference::Accuracy& accuracy) {
  EXPECT_TRUE(accuracy.passes()) << accuracy.describe();
  EXPECT_TRUE(accuracy.bound_applies() || accuracy.outputs == 0)
      << "the test has " << accuracy.outputs << " outputs, too few for the bound";
}

}  // namespace quantkernels::test
