// The check that follows quantize and dequantize of a varlen batch.
#pragma once

#include "gpu/common/offset_check.hpp"
#include "problem/quantize_layout.hpp"

namespace quantkernels::gpu::portable::quantize {

/// One of a layout's tensors, whose sizes are each axis's `count`.
inline MarkedResult marked(void* data, DType type, const BlockLayout& layout,
                           std::int64_t BlockedAxis::* count, std::int64_t Offsets::* tensor) {
  MarkedResult result{data, type};
  const auto add = [&](const BlockedAxis& axis) {
    result.add_axis(axis.*count, axis.strides.*tensor);
  };
  add(layout.columns);
  add(layout.rows);
  for (int axis = 0; axis < layout.batch_rank; ++axis) add(layout.batch[axis]);
  return result;
}

template <class Target>
void report_bad_layout(const BlockLayout& layout, const MarkedResult& result, const Launch& call) {
  if (!layout.is_varlen()) return;
  const Sequences& sequences = layout.sequences;
  const OffsetRules rules{.offsets = int32_list(sequences.starts),
                          .count = sequences.count + 1,
                          .limit = layout.rows.size,
                          .error = IndexError::sequence,
                          .first_blocks = sequences.first_blocks,
                          .block = layout.rows.block,
                          .block_rows = layout.rows.blocks};
  report_bad_offsets<Target>(rules, result, call);
}

}  // namespace quantkernels::gpu::portable::quantize
