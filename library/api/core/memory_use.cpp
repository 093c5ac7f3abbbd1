#include "api/core/memory_use.hpp"

#include <cstdint>

#include "base/messages.hpp"

namespace quantkernels::api::inline core {
namespace {

std::uintptr_t address_of(const Argument& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data());
}

std::uint64_t byte_stride(const Argument& tensor, int axis) {
  return storage_bytes(tensor.dtype(), tensor.stride(axis));
}

/// Safe when each axis steps past everything that the axes of smaller stride cover.
bool may_overlap_itself(const Argument& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.size(axis) == 1) continue;
    std::int64_t inner_span = 1;
    for (int inner = 0; inner < tensor.rank(); ++inner) {
      if (inner != axis && tensor.stride(inner) <= tensor.stride(axis)) {
        inner_span += (tensor.size(inner) - 1) * tensor.stride(inner);
      }
    }
    if (tensor.stride(axis) < inner_span) return true;
  }
  return false;
}

/// The bytes that a tensor covers when memory is folded into rows of `period` bytes.
std::uint64_t folded_width(const Argument& tensor, std::uint64_t period) {
  std::int64_t width = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (byte_stride(tensor, axis) % period != 0) {
      width += (tensor.size(axis) - 1) * tensor.stride(axis);
    }
  }
  return storage_bytes(tensor.dtype(), width);
}

/// Whether, at one of `a`'s strides, the two are separate columns: slices of one fused tensor.
bool are_interleaved(const Argument& a, const Argument& b) {
  for (int axis = 0; axis < a.rank(); ++axis) {
    const std::uint64_t period = byte_stride(a, axis);
    if (period == 0) continue;
    const std::uint64_t b_column =
        (address_of(b) % period + period - address_of(a) % period) % period;
    if (folded_width(a, period) <= b_column && b_column + folded_width(b, period) <= period) {
      return true;
    }
  }
  return false;
}

bool may_overlap(const Argument& a, const Argument& b) {
  const bool spans_meet = address_of(a) < address_of(b) + b.span_bytes() &&
                          address_of(b) < address_of(a) + a.span_bytes();
  return spans_meet && !are_interleaved(a, b) && !are_interleaved(b, a);
}

}  // namespace

void MemoryUse::add(std::initializer_list<Argument> arguments, bool is_written) {
  for (const Argument& argument : arguments) {
    if (!argument.is_empty()) uses_.at(count_++) = Use{argument, is_written};
  }
}

void MemoryUse::check() const {
  for (std::size_t index = 0; index < count_; ++index) {
    const auto& [tensor, is_written] = *uses_[index];
    if (tensor.data() == nullptr) {
      fail(Status::invalid, "{} has null data; point it at memory", tensor.described());
    }
    if (is_written && may_overlap_itself(tensor)) {
      fail(Status::invalid, "{} has strides {}, which overlap; give each element its own memory",
           tensor.described(), listed(tensor.strides()));
    }
    for (std::size_t earlier = 0; earlier < index; ++earlier) {
      const Use& other = *uses_[earlier];
      if ((is_written || other.is_written) && may_overlap(tensor, other.argument)) {
        fail(Status::invalid, "{} at {} overlaps {} at {}; give each output its own memory",
             tensor.described(), tensor.data(), other.argument.described(), other.argument.data());
      }
    }
  }
}

}  // namespace quantkernels::api::inline core
