#include "api/core/head_operands.hpp"

#include <algorithm>
#include <array>

#include "base/messages.hpp"
#include "problem/attention.hpp"

namespace quantkernels::api::inline core {
namespace {

void check_extents(const Argument& tensor) {
  const auto fits = [](std::int64_t size) { return size <= max_attention_extent; };
  if (std::ranges::all_of(tensor.shape(), fits)) return;
  fail(Status::unsupported, "{} has an axis longer than {}; split the call", tensor.described(),
       max_attention_extent);
}

[[noreturn]] void refuse_block(const OperandArgument& operand, bool is_varlen, bool is_paged) {
  const char* choices =
      is_varlen  ? "[0, 0, 0] per tensor, [0, 1, 0] per head, [128, 1, 0], or [1, 1, 0] per token"
      : is_paged ? "[0, 0, 0, 0] per tensor, [0, 0, 1, 0] per head, [1, 0, 1, 0] per page, or "
                   "[1, 1, 1, 0] per token"
                 : "[0, 0, 0, 0] per tensor, [0, 0, 1, 0] or [1, 0, 1, 0] per head, "
                   "[1, 128, 1, 0], or [1, 1, 1, 0] per token";
  fail(Status::unsupported, "{}.block is {}; use {}", operand.values.name(), listed(operand.block),
       choices);
}

}  // namespace

HeadArgument::HeadArgument(const Argument& tensor, bool is_varlen, std::string_view axes)
    : tensor_(tensor), token_axis_(is_varlen ? 0 : 1) {
  tensor.require_rank(token_axis_ + 3, axes);
  tensor.require_adjacent_last_axis();
  check_extents(tensor);
}

HeadTensor HeadArgument::view() const {
  return {tensor_.data(), is_varlen() ? 0 : tensor_.stride(0), tensor_.stride(token_axis_),
          tensor_.stride(token_axis_ + 1)};
}

ScaledHeads scales_of(const OperandArgument& operand, const HeadArgument& values, bool is_paged) {
  const Argument& scales = operand.scales;
  if (!scales.is_present()) return {};
  operand.require_quantized();
  const auto spans = [&](int axis) {
    return operand.block[axis] == 0 || operand.block[axis] >= operand.values.size(axis);
  };
  const auto is_single = [&](int axis) { return operand.block[axis] == 1 || spans(axis); };
  const int token_axis = values.token_axis();
  const std::int64_t token_block = operand.block[token_axis];
  const bool has_blocks = token_block == 1 || token_block == attention_scale_block;
  const bool suits_tokens = values.is_varlen() ? has_blocks || token_block == 0
                                               : is_single(0) && (has_blocks || spans(token_axis));
  if (!suits_tokens || !is_single(token_axis + 1) || !spans(token_axis + 2)) {
    refuse_block(operand, values.is_varlen(), is_paged);
  }

  const bool has_varlen_blocks = values.is_varlen() && has_blocks;
  if (has_varlen_blocks) check_extents(scales);
  const bool is_per_page = is_paged && operand.block[0] == 1;
  const int tokens = has_blocks    ? static_cast<int>(token_block)
                     : is_per_page ? std::max(values.tokens(), 1)
                                   : 0;
  const Argument& offsets = operand.block_offsets;
  return {{.type = scales.dtype(), .rows = tokens},
          {.data = static_cast<const float*>(scales.data()),
           .batch_stride = scales.stride(0),
           .block_stride = has_blocks ? scales.stride(token_axis) : 0,
           .head_stride = scales.stride(token_axis + 1),
           .token_shift = token_block == 1 ? 0 : HeadScales::block_shift,
           .rows = has_varlen_blocks && scales.rank() > 0 ? static_cast<int>(scales.size(0)) : 1,
           .has_varlen_blocks = has_varlen_blocks,
           .has_spare_rows =
               token_block != 1 || scales.shape().empty() || scales.size(0) != values.tokens(),
           .block_offsets = indices_of(offsets, 1, "[sequences]")}};
}

Indices indices_of(const Argument& indices, int rank, std::string_view axes) {
  if (!indices.is_present()) return {};
  indices.require_rank(rank, axes);
  indices.require_type({DType::int32, DType::int64});
  check_extents(indices);
  return {indices.data(), indices.stride(0), indices.stride(1), indices.dtype()};
}

const Argument* packing_of(const qk_operand& operand, const Argument& cu_seqlens) {
  const bool has_row_per_token = operand.block[0] == 1 && operand.scales.rank > 0 &&
                                 operand.scales.shape[0] == operand.values.shape[0] &&
                                 operand.block_offsets.dtype == QK_DTYPE_NONE;
  return has_row_per_token && !cu_seqlens.is_empty() ? nullptr : &cu_seqlens;
}

HeadTensor lse_of(const Argument& lse, bool is_varlen, std::int64_t batches, std::int64_t heads,
                  std::int64_t tokens) {
  if (!lse.is_present()) return {};
  const std::array shape{batches, heads, tokens};
  lse.require_shape(std::span(shape).subspan(is_varlen ? 1 : 0),
                    is_varlen ? "[heads, tokens]" : "[batch, heads, queries]");
  lse.require_type({DType::fp32});
  return {.data = lse.data(),
          .batch_stride = is_varlen ? 0 : lse.stride(0),
          .token_stride = lse.stride(lse.rank() - 1),
          .head_stride = lse.stride(lse.rank() - 2)};
}

PerHead mean_of(const Argument& mean, std::string_view first_axis, std::int64_t count,
                std::int64_t heads, std::int64_t size) {
  if (!mean.is_present()) return {};
  const bool is_shared = mean.rank() > 0 && mean.size(0) == 1;
  const std::array<std::int64_t, 4> shape{is_shared ? 1 : count, 1, heads, size};
  if (!std::ranges::equal(mean.shape(), shape)) {
    mean.require_shape(shape, formatted("[{} or 1, 1, kv heads, head size]", first_axis));
  }
  mean.require_adjacent_last_axis();
  mean.require_type({DType::fp32});
  return {static_cast<const float*>(mean.data()), mean.stride(0), mean.stride(2), true};
}

void require_equal(std::string_view what, const Argument& a, std::int64_t a_size, const Argument& b,
                   std::int64_t b_size) {
  if (a_size == b_size) return;
  fail(Status::invalid, "{} has {} {}, but {} has {}; they must be equal", a.described(), what,
       a_size, b.described(), b_size);
}

}  // namespace quantkernels::api::inline core
