#include "api/quantize/layout.hpp"

#include <algorithm>
#include <vector>

#include "base/integers.hpp"
#include "base/messages.hpp"

namespace quantkernels::api::quantize {
namespace {

/// Makes `inner` cover `outer` too, if the result is still an axis of equal steps and blocks.
bool merge(BlockedAxis& inner, const BlockedAxis& outer) {
  const auto continues = [&](std::int64_t Offsets::* tensor) {
    return outer.strides.*tensor == inner.strides.*tensor * inner.size;
  };
  if (inner.size == 0 || outer.size == 0) return false;
  if (!continues(&Offsets::real) || !continues(&Offsets::up) || !continues(&Offsets::code)) {
    return false;
  }
  if (inner.blocks == 1) {
    inner.block = inner.size * outer.block;
    inner.strides.scale = outer.strides.scale;
  } else if (outer.block != 1 || inner.size % inner.block != 0 ||
             outer.strides.scale != inner.strides.scale * inner.blocks) {
    return false;
  }
  inner.size *= outer.size;
  inner.blocks *= outer.blocks;
  return true;
}

/// The axis that a tile gains most from covering: one with blocks, or one whose codes are adjacent.
BlockedAxis* best_rows(std::span<BlockedAxis> axes) {
  return &*std::ranges::max_element(axes, {}, [](const BlockedAxis& axis) {
    return axis.block > 1 ? 2 : axis.strides.code == 1 ? 1 : 0;
  });
}

}  // namespace

CallAxes::CallAxes(const Argument& real, const Argument& codes) : rank_(real.rank()) {
  for (int axis = 0; axis < rank_; ++axis) {
    axes_[axis] = {.size = real.size(axis),
                   .block = std::max<std::int64_t>(real.size(axis), 1),
                   .strides = {.real = real.stride(axis), .code = codes.stride(axis)}};
  }
}

CallAxes CallAxes::transposed(const Argument& real, const Argument& codes) {
  CallAxes call(real, codes);
  std::swap(call.axes_[call.rank_ - 2].strides.code, call.axes_[call.rank_ - 1].strides.code);
  return call;
}

void CallAxes::add_up(const Argument& up) {
  for (int axis = 0; axis < rank_; ++axis) axes_[axis].strides.up = up.stride(axis);
}

void CallAxes::add_scales(const OperandArgument& operand, bool is_transposed) {
  for (int axis = 0; axis < rank_; ++axis) {
    const std::int64_t block = operand.block[axis];
    if (block == 0) continue;
    BlockedAxis& ours = axes_[is_transposed ? swapped(axis) : axis];
    ours.block = std::min(ours.block, block);
    ours.blocks = ceil_div(ours.size, block);
    ours.strides.scale = operand.scales.stride(axis);
  }
}

void CallAxes::add_sequences(const OperandArgument& operand, const Argument& cu_seqlens) {
  if (!cu_seqlens.is_present()) return;
  const std::int64_t block = operand.block[0];
  sequences_ = {.packing = block == 0 ? Packing::sequences : Packing::blocks,
                .count = cu_seqlens.size(0) - 1,
                .starts = static_cast<const std::int32_t*>(cu_seqlens.data()),
                .first_blocks = static_cast<const std::int32_t*>(operand.block_offsets.data())};
  BlockedAxis& tokens = axes_[0];
  // A block past every int32 start acts like any longer one.
  if (block != 0) tokens.block = std::min(block, std::int64_t{1} << 31U);
  tokens.blocks = operand.scales.rank() > 0 ? operand.scales.size(0) : 1;
  tokens.strides.scale = operand.scales.stride(0);
}

BlockLayout CallAxes::simplified(bool keeps_last) const {
  BlockLayout layout;
  layout.sequences = sequences_;
  if (layout.is_varlen()) layout.rows = axes_[0];

  // Innermost first. An axis that repeats the same real values goes outermost.
  std::array<BlockedAxis, QK_MAX_RANK> sorted;
  const auto order = [](const BlockedAxis& axis) {
    return static_cast<std::uint64_t>(axis.strides.real - 1);
  };
  int count = 0;
  for (int axis = rank_ - 1; axis >= (layout.is_varlen() ? 1 : 0); --axis) {
    if (axes_[axis].size == 1) continue;
    int place = count++;
    for (; place > (keeps_last ? 1 : 0) && order(sorted[place - 1]) > order(axes_[axis]); --place) {
      sorted[place] = sorted[place - 1];
    }
    sorted[place] = axes_[axis];
  }
  if (count == 0) return layout;
  int kept = 1;
  for (int axis = 1; axis < count; ++axis) {
    if (!merge(sorted[kept - 1], sorted[axis])) sorted[kept++] = sorted[axis];
  }

  layout.columns = sorted[0];
  const std::span others = std::span(sorted).subspan(1, kept - 1);
  const BlockedAxis* rows = layout.is_varlen() || others.empty() ? nullptr : best_rows(others);
  if (rows != nullptr) layout.rows = *rows;
  for (const BlockedAxis& axis : others) {
    if (&axis != rows) layout.batch[layout.batch_rank++] = axis;
  }
  return layout;
}

BlockLayout CallAxes::as_matrices() const {
  BlockLayout layout;
  layout.rows = axes_[rank_ - 2];
  layout.columns = axes_[rank_ - 1];
  for (int axis = rank_ - 3; axis >= 0; --axis) {
    if (axes_[axis].size != 1) layout.batch[layout.batch_rank++] = axes_[axis];
  }
  return layout;
}

std::string layout_options(const BlockLayout& layout, bool has_scales) {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> block;
  const auto add = [&](const BlockedAxis& axis) {
    shape.push_back(axis.size);
    block.push_back(axis.block);
  };
  if (layout.is_varlen()) add(layout.rows);
  for (int axis = layout.batch_rank - 1; axis >= 0; --axis) add(layout.batch[axis]);
  if (!layout.is_varlen()) add(layout.rows);
  add(layout.columns);
  if (layout.sequences.packing == Packing::sequences) block[0] = 0;
  return formatted("--shape {}{}{}", fmt::join(shape, ","),
                   has_scales ? formatted(" --block {}", fmt::join(block, ",")) : "",
                   layout.is_varlen() ? formatted(" --sequences {}", layout.sequences.count) : "");
}

}  // namespace quantkernels::api::quantize
