#include "robustness/footprint.hpp"

#include <algorithm>
#include <cstring>

#include "formats/traits.hpp"

namespace quantkernels::test {
namespace {

constexpr Wide most_elements = Wide{1} << 56U;
constexpr Wide most_elements_to_run = 1 << 18;

int element_bits(const qk_tensor& tensor) {
  return format_of(static_cast<DType>(tensor.dtype)).bits;
}

/// Whether a 4-bit tensor's rows are made of whole bytes.
bool has_whole_pairs(const qk_tensor& tensor) {
  const int last = tensor.rank - 1;
  if (last < 0 || tensor.shape[last] % 2 != 0) return false;
  if (std::ranges::count(std::span(tensor.shape, tensor.rank), 0) > 0) return true;
  for (int axis = 0; axis < last; ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] % 2 != 0) return false;
  }
  return tensor.strides[last] == 1;
}

/// These stop growing once they pass `most_elements`.
struct Extent {
  Wide elements = 1;
  Wide span = 1;
};

Extent extent_of(const qk_tensor& tensor) {
  Extent extent;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const Wide size = tensor.shape[axis];
    extent.elements = std::min(extent.elements * size, most_elements + 1);
    if (size <= 1) continue;
    extent.span = std::min(extent.span + (size - 1) * tensor.strides[axis], most_elements + 1);
  }
  return tensor.dtype == QK_DTYPE_NONE || extent.elements == 0 ? Extent{0, 0} : extent;
}

using RunVisitor = std::function<void(std::size_t offset, std::size_t bytes)>;

void visit_runs(const qk_tensor& tensor, int axis, std::size_t offset, const RunVisitor& visit) {
  const std::size_t bits = element_bits(tensor);
  if (axis == tensor.rank) return visit(offset, bits / 8);
  if (axis == tensor.rank - 1 && tensor.strides[axis] == 1) {
    return visit(offset, tensor.shape[axis] * bits / 8);
  }
  for (std::int64_t index = 0; index < tensor.shape[axis]; ++index) {
    visit_runs(tensor, axis + 1, offset + index * tensor.strides[axis] * bits / 8, visit);
  }
}

/// Visits the runs of adjacent elements, by their place in the arena.
void for_each_run(const Call& call, const qk_tensor& tensor, const RunVisitor& visit) {
  if (tensor.data != nullptr) visit_runs(tensor, 0, call.arena.offset_of(tensor.data), visit);
}

std::vector<Call::TensorField> tensors_with_elements(const Call& call) {
  std::vector<Call::TensorField> fields = call.tensors;
  std::erase_if(fields, [&](const Call::TensorField& field) {
    return !call.is_examined(field.tensor) || span_bytes(*field.tensor) == 0;
  });
  return fields;
}

}  // namespace

bool is_malformed(const qk_tensor& tensor) {
  if (tensor.dtype == QK_DTYPE_NONE) return tensor.data != nullptr || tensor.rank != 0;
  if (element_bits(tensor) == 0 || tensor.rank < 0 || tensor.rank > QK_MAX_RANK) return true;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] < 0 || (tensor.shape[axis] > 1 && tensor.strides[axis] < 0)) return true;
  }
  if (element_bits(tensor) == 4 && !has_whole_pairs(tensor)) return true;
  const auto [elements, span] = extent_of(tensor);
  return elements > most_elements || span > most_elements ||
         reinterpret_cast<std::uintptr_t>(tensor.data) % std::max(element_bits(tensor) / 8, 1) != 0;
}

Wide span_bytes(const qk_tensor& tensor) {
  return extent_of(tensor).span * element_bits(tensor) / 8;
}

bool holds_indices(const qk_tensor& tensor) {
  return tensor.dtype >= QK_DTYPE_INT32 && tensor.dtype <= QK_DTYPE_BOOLEAN;
}

bool is_malformed(const Call& call) {
  for (const auto& [tensor, use] : call.tensors) {
    if (call.is_examined(tensor) && is_malformed(*tensor)) return true;
  }
  for (const qk_operand* operand : call.operands) {
    const qk_tensor& values = operand->values;
    const auto is_negative = [](std::int64_t size) { return size < 0; };
    const bool has_extras = operand->scales.dtype != 0 || operand->block_offsets.dtype != 0;
    if (std::ranges::any_of(std::span(operand->block, values.rank), is_negative) ||
        std::ranges::max(std::span(operand->reserved).subspan(1)) != 0 ||
        (values.dtype == 0 && has_extras)) {
      return true;
    }
    const qk_operand_extension* extension = operand->extension;
    if (extension != nullptr &&
        (extension->struct_size < sizeof(*extension) || extension->layout != 0)) {
      return true;
    }
  }
  return std::ranges::any_of(call.enumerations, [](const Call::EnumerationField& field) {
    return *field.value < 0 || *field.value >= field.count;
  });
}

bool is_safe_to_run(const Call& call) {
  const auto is_there = [&](const void* data, Wide bytes) {
    return data == nullptr || call.arena.holds(data, bytes);
  };
  Wide values = 1;
  Wide indices = 1;
  for (const auto& [tensor, use] : tensors_with_elements(call)) {
    if (tensor->data == nullptr) continue;
    if (!is_there(tensor->data, span_bytes(*tensor))) return false;
    Wide& most = holds_indices(*tensor) ? indices : values;
    most = std::max(most, extent_of(*tensor).elements);
  }
  // A GPU launches blocks for every sequence, as it cannot know which are empty.
  if (values > most_elements_to_run || values * indices > 64 * most_elements_to_run) return false;
  return is_there(call.context.workspace, call.context.workspace_bytes);
}

bool lacks_memory(const Call& call) {
  const std::vector<Call::TensorField> fields = tensors_with_elements(call);
  Bytes is_written(call.arena.image().size());
  std::vector<const void*> outputs;
  bool lacks = false;
  const auto look = [&](std::size_t offset, std::size_t bytes) {
    lacks = lacks || std::memchr(&is_written[offset], 1, bytes) != nullptr;
  };
  for (const auto& [tensor, use] : fields) {
    if (tensor->data == nullptr) return true;
    if (use != Use::written) continue;
    outputs.push_back(tensor->data);
    for_each_run(call, *tensor, [&](std::size_t offset, std::size_t bytes) {
      look(offset, bytes);
      std::memset(&is_written[offset], 1, bytes);
    });
  }
  for (const auto& [tensor, use] : fields) {
    // An input that starts where an output does may be worked on in place.
    if (std::ranges::count(outputs, tensor->data) == 0) for_each_run(call, *tensor, look);
  }
  return lacks;
}

bool wrote_only_outputs(const Call& call, Bytes after) {
  const Bytes& before = call.arena.image();
  const auto restore = [&](std::size_t offset, std::size_t bytes) {
    std::memcpy(after.data() + offset, before.data() + offset, bytes);
  };
  for (const auto& [tensor, use] : tensors_with_elements(call)) {
    if (use != Use::read) for_each_run(call, *tensor, restore);
  }
  if (const qk_context& context = call.context; context.workspace != nullptr) {
    restore(call.arena.offset_of(context.workspace), context.workspace_bytes);
  }
  return after == before;
}

}  // namespace quantkernels::test
