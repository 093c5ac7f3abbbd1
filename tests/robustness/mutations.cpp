#include "robustness/mutations.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "robustness/footprint.hpp"

namespace quantkernels::test {
namespace {

using reference::Random;

template <class Integer>
std::string change(Random& random, const std::string& name, Integer& field) {
  field = static_cast<Integer>(awkward_number(random, static_cast<std::int64_t>(field)));
  return name + " = " + std::to_string(field);
}

void* shifted(void* data, std::int64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(data) + bytes);
}

/// Prefers one that is present.
qk_tensor& some_tensor(Call& call) {
  qk_tensor* tensor = nullptr;
  for (int tries = 0; tries < 3 && (tensor == nullptr || tensor->dtype == 0); ++tries) {
    tensor = call.random.among(call.tensors).tensor;
  }
  return *tensor;
}

int some_axis(Random& random, const qk_tensor& tensor) {
  return static_cast<int>(random.between(0, std::clamp(tensor.rank, 1, QK_MAX_RANK) - 1));
}

std::string mutate_layout(Random& random, qk_tensor& tensor) {
  const int axis = some_axis(random, tensor);
  const std::string place = "[" + std::to_string(axis) + "]";
  switch (random.between(0, 5)) {
    case 0: return change(random, "dtype", tensor.dtype);
    case 1: return change(random, "rank", tensor.rank);
    case 2: return change(random, "shape" + place, tensor.shape[axis]);
    case 3: tensor.strides[axis] = 0; return "strides" + place + " = 0";
    default: return change(random, "strides" + place, tensor.strides[axis]);
  }
}

std::string mutate_place(Call& call, qk_tensor& tensor) {
  Random& random = call.random;
  const qk_tensor& other = some_tensor(call);
  switch (random.between(0, 5)) {
    case 0: tensor.data = nullptr; return "null data";
    case 1: tensor = {}; return "left out";
    case 2: tensor = other; return "another tensor in its place";
    case 3: tensor.data = other.data; return "another tensor's data";
    case 4:
      tensor.data = shifted(other.data, 8 * random.between(-8, 8));
      return "data near another's";
    default:
      tensor.data = shifted(tensor.data, random.between(-9, 9));
      return "data moved a little";
  }
}

/// Lengths, offsets and pages are read on the device, where no plan sees them.
std::string mutate_contents(Call& call, const qk_tensor& tensor) {
  if (is_malformed(tensor) || span_bytes(tensor) == 0 ||
      !call.arena.holds(tensor.data, span_bytes(tensor))) {
    return "unchanged";
  }
  const int bytes = size_of(static_cast<DType>(tensor.dtype));
  const auto index = call.random.between(0, static_cast<int>(span_bytes(tensor) / bytes) - 1);
  unsigned char* element = &call.arena.image()[call.arena.offset_of(tensor.data) + index * bytes];
  std::int64_t value = 0;
  std::memcpy(&value, element, bytes);
  std::string done = change(call.random, "element " + std::to_string(index), value);
  std::memcpy(element, &value, bytes);
  return done;
}

std::string mutate_tensor(Call& call) {
  qk_tensor& tensor = some_tensor(call);
  const auto place = std::ranges::find(call.tensors, &tensor, &Call::TensorField::tensor);
  const std::string name = "tensor " + std::to_string(place - call.tensors.begin()) + ": ";
  if (holds_indices(tensor) && call.random.coin()) {
    return name + mutate_contents(call, tensor);
  }
  return name +
         (call.random.coin() ? mutate_layout(call.random, tensor) : mutate_place(call, tensor));
}

std::string mutate_operand(Call& call) {
  Random& random = call.random;
  qk_operand& operand = *random.among(call.operands);
  if (random.between(0, 7) == 0) {
    // The first word is the extension's address, which no check can tell from a wild pointer.
    return change(random, "reserved",
                  operand.reserved[1 + random.bits() % (std::size(operand.reserved) - 1)]);
  }
  if (operand.extension != nullptr && random.between(0, 3) == 0) {
    auto& extension = const_cast<qk_operand_extension&>(*operand.extension);
    if (random.coin()) return change(random, "extension.layout", extension.layout);
    // A longer size would have the library read past the struct.
    extension.struct_size = random.between(0, sizeof(extension) - 1);
    return "a short extension";
  }
  const int axis = some_axis(random, operand.values);
  std::string done = change(random, "block[" + std::to_string(axis) + "]", operand.block[axis]);
  if (random.coin() || is_malformed(operand.values) || operand.block[axis] < 0) return done;
  operand.scales.shape[axis] = scales_shape({operand.values.shape[axis]}, {operand.block[axis]})[0];
  return done + " with scales to match";
}

/// Flags, enumerations, bounds and real numbers: whatever lies between the tensors.
std::string mutate_scalar(Call& call) {
  Random& random = call.random;
  const auto* parts = reinterpret_cast<unsigned char*>(&call.args.merge_attention.parts);
  const bool has_parts = std::string_view(call.operation.name) == "merge_attention";
  std::vector<std::size_t> offsets;
  for (std::size_t offset = 8; offset < call.operation.args_size; offset += 8) {
    const bool is_pointer = has_parts && call.args_bytes() + offset == parts;
    if (!call.is_nested(offset + 1) && !is_pointer) offsets.push_back(offset);
  }
  if (has_parts && random.between(0, 3) == 0) {
    call.args.merge_attention.parts = nullptr;
    return "null parts";
  }
  if (offsets.empty()) return "unchanged";

  const std::size_t bytes = random.coin() ? 4 : 8;
  const std::size_t offset = random.among(offsets) + (bytes == 4 && random.coin() ? 4 : 0);
  const double real = random.among<double>({NAN, INFINITY, -1, 0.5, 1e-44, 3e38, 1e-320, 1e308});
  const auto narrow = static_cast<float>(std::isfinite(real) ? std::min(real, 3e38) : real);
  const std::int64_t bits = random.between(0, 2) != 0 ? awkward_number(random, 0)
                            : bytes == 4              ? std::bit_cast<std::int32_t>(narrow)
                                                      : std::bit_cast<std::int64_t>(real);
  std::memcpy(call.args_bytes() + offset, &bits, bytes);
  return std::to_string(bytes) + " bytes at " + std::to_string(offset) + " = " +
         std::to_string(bits);
}

std::string mutate_context(Call& call) {
  Random& random = call.random;
  qk_context& context = call.context;
  switch (random.between(0, 7)) {
    case 0: return change(random, "device.kind", context.device.kind);
    case 1: return change(random, "device.index", context.device.index);
    case 2:
      context.threads = random.among<std::int64_t>({INT64_MIN, -1, 1, 3, 4097, 1LL << 32U});
      return "threads = " + std::to_string(context.threads);
    case 3:
      context.instance = random.among({"", " ", "{}%s%n", "\xff", "gemm_fp32_fp32_generic"});
      return "another instance";
    case 4:
      context.workspace_bytes =
          random.coin() || context.workspace_bytes == 0 ? 0 : context.workspace_bytes - 1;
      return "a short workspace";
    case 5: context.workspace = nullptr; return "a null workspace";
    case 6: context.workspace = shifted(context.workspace, 4); return "a misaligned workspace";
    default: context.workspace = some_tensor(call).data; return "the workspace on a tensor";
  }
}

}  // namespace

std::int64_t awkward_number(Random& random, std::int64_t usual) {
  const Wide power =
      Wide{1} << random.among({7, 8, 16, 17, 20, 24, 29, 30, 31, 32, 40, 56, 62, 63});
  const Wide nudge = random.between(-1, 1);
  // The last two are `usual` again to code that narrows them.
  return static_cast<std::int64_t>(random.among<Wide>(
      {0, nudge, usual + nudge, random.between(-2, 17), Wide{usual} * 2, -Wide{usual},
       power + nudge, power + nudge, -power, usual + (Wide{1} << 32U), usual + (Wide{1} << 63U)}));
}

std::string mutate(Sizes& sizes, Random& random) {
  switch (random.between(0, 4)) {
    case 0: return change(random, "batch", sizes.batch);
    case 1: return change(random, "rows", sizes.rows);
    case 2: return change(random, "keys", sizes.keys);
    case 3: return change(random, "heads", sizes.heads);
    default: return change(random, "width", sizes.width);
  }
}

std::string mutate(Call& call) {
  switch (call.random.between(0, 6)) {
    case 0: return mutate_scalar(call);
    case 1: return mutate_context(call);
    case 2: return call.operands.empty() ? mutate_tensor(call) : mutate_operand(call);
    default: return mutate_tensor(call);
  }
}

}  // namespace quantkernels::test
