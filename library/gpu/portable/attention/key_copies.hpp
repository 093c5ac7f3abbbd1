// The copies of one step's K and V, each by `threads` neighbouring threads.
#pragma once

#include <cstdint>

#include "gpu/portable/attention/copy.hpp"
#include "gpu/portable/attention/mma.hpp"

namespace quantkernels::gpu::portable::attention {

struct KeyOffsets {
  QK_DEVICE std::int64_t operator()(int own, int more) const { return offsets[own + more]; }
  const std::int64_t* offsets;
};

template <class Shape, int threads = Shape::threads>
QK_DEVICE auto start_keys(typename Shape::Shared& shared, const RowSource& source, int step) {
  return start_copy<Shape::key_bytes, threads, CopyKind::as_rows>(
      shared.keys_of(step), source, KeyOffsets{shared.table.of(step).k_offsets});
}

template <class Shape, int threads = Shape::threads>
QK_DEVICE auto start_values(typename Shape::Shared& shared, const RowSource& source, int step) {
  constexpr CopyKind kind = Shape::transposes_values ? CopyKind::transposed : CopyKind::as_rows;
  const std::int64_t* offsets = shared.table.of(step).v_offsets;
  return start_copy<Shape::value_bytes, threads, kind>(
      shared.values_of(step), source, [=](int own, int more) {
        return offsets[ProbabilityOperand<Shape>::key_at(own) +
                       ProbabilityOperand<Shape>::key_at(more)];
      });
}

}  // namespace quantkernels::gpu::portable::attention
