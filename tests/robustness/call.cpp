#include "robustness/call.hpp"

#include <algorithm>
#include <cstring>

#include "robustness/footprint.hpp"
#include "support/fixtures.hpp"

namespace quantkernels::test {
namespace {

bool lies_within(const void* field, const void* start, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(field) - reinterpret_cast<std::uintptr_t>(start) < bytes;
}

}  // namespace

const Operation& operation_named(std::string_view name) {
  return *std::ranges::find(operations(), name, &Operation::name);
}

std::vector<Instance> instances_on(Device device, const Operation& operation) {
  std::vector<Instance> instances = instances_of(operation.name);
  const std::string target(device_info(device).target);
  std::erase_if(instances, [&](const Instance& instance) {
    return device.kind == DeviceKind::cpu ? !cpu_runs(instance.target) : instance.target != target;
  });
  return instances;
}

Sizes Sizes::small(reference::Random& random) {
  return {.batch = random.between(1, 3),
          .rows = random.between(1, 20),
          .keys = random.between(1, 140),
          .heads = random.between(1, 2),
          .width = random.among({2, 18, 32, 64, 64, 128, 128, 144})};
}

Call::Call(const Operation& operation, const Instance& instance, const Sizes& sizes,
           Features features, reference::Random& random, Arena& arena)
    : operation(operation),
      instance(instance),
      sizes(sizes),
      has_features(features == Features::random),
      random(random),
      arena(arena),
      context(arena.context().to_c()) {
  arena.clear();
  args.struct_size = operation.args_size;
  operation.draw(*this);
}

qk_status Call::plan(qk_plan& found) const {
  found.struct_size = sizeof(found);
  return operation.plan(&args, &context, &found);
}

qk_status Call::prepare() {
  qk_plan found{};
  context.instance = instance.name.c_str();
  if (plan(found) != QK_OK) {
    context.instance = nullptr;
    if (const qk_status status = plan(found); status != QK_OK) return status;
  }
  context.workspace = arena.take(found.workspace_bytes);
  context.workspace_bytes = found.workspace_bytes;
  return QK_OK;
}

DType Call::type(const char* role, DType otherwise) const {
  const auto found = instance.types.find(role);
  return found != instance.types.end() ? found->second : otherwise;
}

DType Call::built_or(DType type, DType otherwise) { return is_enabled(type) ? type : otherwise; }

void Call::tensor(qk_tensor& field, Use use, DType type, const Dims& shape) {
  tensors.push_back({&field, use});
  if (type == DType::none) return;
  field = Tensor(nullptr, type, shape).to_c();
  if (!is_malformed(field)) field.data = arena.take(span_bytes(field));
}

void Call::operand(qk_operand& field, Use use, DType type, const Dims& shape, const Dims& block,
                   std::int64_t sequences) {
  operands.push_back(&field);
  const bool has_scales = (size_of(type) == 1 || is_four_bit(type)) && block.size() != 0;
  Dims counts = scales_shape(shape, block);
  if (has_scales) std::ranges::copy(block, field.block);
  if (sequences != 0 && block[0] > 1) counts[0] = Wide{shape[0]} / block[0] + sequences;
  if (counts.product() == 1 && maybe()) counts = {};  // A lone scale may have any rank.
  tensor(field.values, use, type, shape);
  tensor(field.scales, use == Use::read ? use : Use::either, has_scales ? DType::fp32 : DType::none,
         counts);
  tensor(field.block_offsets, Use::read, DType::none, {});
}

void Call::extend(qk_operand& field, Use use) {
  const qk_tensor& values = field.values;
  const auto format = static_cast<DType>(values.dtype);
  // No type is wider than the fp32 that the scales have room for.
  if (has_features) {
    field.scales.dtype = random.among<qk_dtype>(
        {QK_DTYPE_FP32, QK_DTYPE_FP16, QK_DTYPE_BF16, QK_DTYPE_E4M3, QK_DTYPE_E8M0});
  }
  if (!maybe()) return;
  extension.struct_size = sizeof(extension);
  field.extension = &extension;
  const bool is_integer = format == DType::int4 || format == DType::int8;
  tensor(extension.zero_points, use, is_integer ? maybe(DType::int8) : DType::none,
         std::span(field.scales.shape, field.scales.rank));
  tensor(extension.tensor_scale, use, maybe(DType::fp32),
         std::span(values.shape, maybe() ? std::max(values.rank - 2, 0) : 0));
}

void Call::indices(qk_tensor& field, DType type, const Dims& shape,
                   const std::function<std::int64_t(std::int64_t)>& value_at) {
  tensor(field, Use::read, type, shape);
  for (std::int64_t index = 0; field.data != nullptr && index < shape.product(); ++index) {
    const std::int64_t value = value_at(index);
    std::memcpy(&arena.image()[arena.offset_of(field.data) + index * size_of(type)], &value,
                size_of(type));
  }
}

void Call::enumeration(std::int32_t& field, int count, bool is_drawn) {
  enumerations.push_back({&field, count});
  if (is_drawn && maybe()) field = static_cast<std::int32_t>(random.between(0, count - 1));
}

bool Call::is_examined(const void* field) const {
  if (!lies_within(field, parts.data(), sizeof(parts))) return true;
  const auto count = std::clamp<std::int64_t>(args.merge_attention.part_count, 0, parts.size());
  return lies_within(field, parts.data(), count * sizeof(qk_attention_part));
}

bool Call::is_nested(std::size_t offset) const {
  const auto* byte = reinterpret_cast<const unsigned char*>(&args) + offset;
  const auto is_inside = [&](const auto* field) {
    return lies_within(byte, field, sizeof(*field)) && !lies_within(byte, field, 1);
  };
  return std::ranges::any_of(operands, is_inside) ||
         std::ranges::any_of(tensors, is_inside, &TensorField::tensor);
}

}  // namespace quantkernels::test
