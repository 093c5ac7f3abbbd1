// Which layouts the kernels can move in vectors, and how long a pass over one takes.
#pragma once

#include <cstdint>

#include "base/integers.hpp"
#include "problem/groupwise.hpp"

namespace quantkernels::gpu::portable::groupwise {

/// Refuses a tensor whose rows are not made of aligned vectors of `size` adjacent elements.
inline Refusal check_vectors(const char* name, const void* data, DType type, int size,
                             const GroupLayout& layout, std::int64_t GroupOffsets::* tensor) {
  if (layout.columns.strides.*tensor != 1) {
    return refuse("{} has stride {} along the rows, and this instance needs 1", name,
                  layout.columns.strides.*tensor);
  }
  const std::int64_t bytes = storage_bytes(type, size);
  bool is_even = is_aligned(data, bytes) && layout.rows.strides.*tensor % size == 0;
  for (int axis = 0; axis < layout.batch_rank; ++axis) {
    is_even = is_even && layout.batch[axis].strides.*tensor % size == 0;
  }
  return is_even ? Refusal{} : refuse("{} has rows that are not aligned to {} bytes", name, bytes);
}

inline Refusal check_multiples(const GroupedAxis& columns, int size) {
  if (columns.size % size == 0 && columns.block.value() % size == 0) return {};
  return refuse("rows of {} are in groups of {}, and this instance takes multiples of {}",
                columns.size, columns.block.value(), size);
}

/// Microseconds, at a fraction of the memory's speed.
template <class Problem>
double pass_cost(const Problem& problem, const DeviceProperties& device, double efficiency) {
  const std::int64_t elements = problem.layout.elements();
  const std::int64_t bytes =
      storage_bytes(problem.input_type, elements) + storage_bytes(problem.output_type, elements);
  return device.model.launch_time + static_cast<double>(bytes) / (efficiency * device.dram_rate());
}

}  // namespace quantkernels::gpu::portable::groupwise
